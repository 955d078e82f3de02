//! A black-box benchmark of the release binary. The baseline is nginx proxying the same upstream.
//!
//! `cargo bench --bench gateway [-- FILTER]` runs the suite named FILTER, or the scenarios whose name
//! contains it. `docs/performance.md` has the method, and the variables that select an external gateway.

mod calls;
mod client;
mod commands;
mod external_gateway;
mod history;
mod http1;
mod hub;
mod load;
mod machine;
mod memory;
mod nginx;
mod process;
mod report;
mod scale;
mod scenarios;
mod spool;
mod text;
mod upstream;
mod workload;

use anyhow::{Result, ensure};

use external_gateway::ExternalGateway;
use machine::Machine;

/// The suites that run after `calls`, which consists of the scenarios.
const SUITES: [&str; 4] = ["memory", "spool", "scale", "commands"];

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [upstream::HTTP_FLAG, tool_count, ref flags @ ..] => {
            runtime.block_on(upstream::serve_http(tool_count.parse()?, flags.contains(&upstream::SSE_FLAG)))
        }
        [upstream::STDIO_FLAG, tool_count] => upstream::serve_stdio(tool_count.parse()?),
        ref flags if flags.contains(&"--bench") => {
            let filter = flags.iter().find(|flag| !flag.starts_with("--")).unwrap_or(&"");
            runtime.block_on(run_benchmarks(filter))
        }
        // `cargo test --all-targets` runs an unoptimized build without `--bench`.
        _ => Ok(()),
    }
}

async fn run_benchmarks(filter: &str) -> Result<()> {
    let mut scenarios = scenarios::list_scenarios();
    let scenario_names: Vec<_> = scenarios.iter().map(|scenario| scenario.name).collect();
    scenarios.retain(|scenario| scenario.name.contains(filter) || filter == "calls");
    let suites: Vec<_> = SUITES.into_iter().filter(|suite| filter.is_empty() || *suite == filter).collect();
    ensure!(
        !scenarios.is_empty() || !suites.is_empty(),
        "the filter `{filter}` matches no suite (calls, {}) and no scenario ({})",
        SUITES.join(", "),
        scenario_names.join("; ")
    );
    let machine = Machine::prepare_benchmark()?;
    println!("{machine}");
    let (external_gateway, mut comparisons) = (ExternalGateway::from_env(&machine)?, Vec::new());
    for scenario in scenarios {
        eprintln!("measuring {}", scenario.name);
        comparisons.extend(match &external_gateway {
            Some(gateway) => gateway.compare_with_nginx(&machine, scenario).await?,
            None => Some(calls::compare_with_nginx(&machine, scenario).await?),
        });
    }
    report::print_comparisons(&comparisons);
    for suite in suites {
        eprintln!("measuring {suite}");
        match (suite, &external_gateway) {
            ("memory", Some(gateway)) => report::print_metrics("Memory", &gateway.measure_memory().await?),
            ("spool", Some(gateway)) => report::print_metrics("Results", &gateway.measure_spool().await?),
            (_, Some(_)) => {}
            ("memory", _) => report::print_metrics("Memory", &memory::measure_memory(&machine).await?),
            ("spool", _) => report::print_spool_metrics(&spool::measure_spool(&machine).await?),
            ("scale", _) => report::print_metrics("Scale", &scale::measure_scale(&machine).await?),
            _ => report::print_metrics("Commands", &commands::measure_commands(&machine).await?),
        }
    }
    if external_gateway.is_some() {
        return Ok(());
    }
    comparisons.iter().try_for_each(calls::Comparison::check_max_ratio)
}
