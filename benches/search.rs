//! Measures search through the release binary: its hit rate, the context size that it uses, and its
//! latency over 10,000 tools.
//!
//! `cargo bench --bench search -- DATA [MODEL]`, where MODEL is a model directory and DATA contains
//! `catalog.json` (`{"servers": {NAME: {"description", "tools"}}}`) and `queries.jsonl` (a
//! `{"query", "relevant": ["server__tool"]}` on each line).

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const SERVE_FLAG: &str = "--serve";
const LOG_LINE_COUNT: usize = 16_000;
const LARGE_CATALOG_TOOL_COUNT: usize = 10_000;

#[derive(Deserialize)]
struct Query {
    query: String,
    relevant: Vec<String>,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [SERVE_FLAG, tools_path] => serve_stdio(&std::fs::read_to_string(tools_path)?),
        [data_directory, "--bench"] => run_benchmarks(data_directory.as_ref(), None),
        [data_directory, model_directory, "--bench"] => {
            run_benchmarks(data_directory.as_ref(), Some(model_directory.as_ref()))
        }
        ["--bench"] => {
            eprintln!("search: skipped; pass a directory that contains catalog.json and queries.jsonl");
            Ok(())
        }
        _ => Ok(()),
    }
}

fn run_benchmarks(data_directory: &Path, model_directory: Option<&Path>) -> Result<()> {
    let catalog: Value = serde_json::from_slice(&std::fs::read(data_directory.join("catalog.json"))?)?;
    let servers = catalog["servers"].as_object().context("catalog.json has no `servers`")?;
    let queries: Vec<Query> = std::fs::read_to_string(data_directory.join("queries.jsonl"))?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    let mut lazy_client = StdioClient::start_with_servers(servers, json!({"expose": "lazy"}))?;
    measure_accuracy("no model", &mut lazy_client, &queries)?;
    measure_context_size(servers, &mut lazy_client, &queries)?;
    if let Some(model_directory) = model_directory {
        let mut client = StdioClient::start_with_servers(
            servers,
            json!({"expose": "lazy", "search": {"model": model_directory.canonicalize()?}}),
        )?;
        let start_time = Instant::now();
        while client.call_tool("search_tools", json!({"query": "ready"}))?.0["ranking"] != "semantic" {
            ensure!(
                start_time.elapsed() < Duration::from_secs(600),
                "the tools were not embedded within 600 seconds"
            );
            std::thread::sleep(Duration::from_millis(200));
        }
        println!("embedding the tools took {:.1?}", start_time.elapsed());
        measure_accuracy("with the model", &mut client, &queries)?;
    }
    measure_latency(servers, &queries)
}

fn measure_accuracy(title: &str, client: &mut StdioClient, queries: &[Query]) -> Result<()> {
    let (mut top_1_count, mut top_5_count) = (0, 0);
    let (mut confident_count, mut correct_count, mut no_match_count) = (0, 0, 0);
    let start_time = Instant::now();
    for Query { query, relevant } in queries {
        let is_relevant = |candidate: &Value| {
            relevant
                .iter()
                .any(|id| id.split_once("__") == candidate["server"].as_str().zip(candidate["tool"].as_str()))
        };
        let (search_result, _) = client.call_tool("search_tools", json!({"query": query}))?;
        let rank = search_result["matches"]
            .as_array()
            .context("`matches` is not an array")?
            .iter()
            .position(is_relevant);
        top_1_count += usize::from(rank == Some(0));
        top_5_count += usize::from(rank.is_some());
        let (resolved, _) = client.call_tool("resolve_tool", json!({"query": query}))?;
        confident_count += usize::from(resolved["status"] == "confident");
        correct_count += usize::from(resolved["status"] == "confident" && is_relevant(&resolved["best"]));
        no_match_count += usize::from(resolved["status"] == "no_match");
    }
    let [top_1_rate, top_5_rate, confident_rate, no_match_rate] =
        [top_1_count, top_5_count, confident_count, no_match_count]
            .map(|count| compute_percentage(count, queries.len()));
    println!(
        "{title}: hit@1 {top_1_rate:.1}%, hit@5 {top_5_rate:.1}%, {:.1?} per query",
        start_time.elapsed() / (2 * queries.len() as u32)
    );
    println!(
        "  resolve_tool: confident {confident_rate:.1}%, with precision {:.1}%; no_match {no_match_rate:.1}%",
        compute_percentage(correct_count, confident_count)
    );
    Ok(())
}

fn measure_context_size(
    servers: &Map<String, Value>,
    lazy_client: &mut StdioClient,
    queries: &[Query],
) -> Result<()> {
    let mut eager_client = StdioClient::start_with_servers(servers, json!({}))?;
    let [full_bytes, lazy_bytes] = [&mut eager_client, &mut *lazy_client]
        .map(|client| client.send_request("tools/list", json!({})).map(|(_, bytes)| bytes));
    let (full_bytes, lazy_bytes) = (full_bytes?, lazy_bytes?);
    let search_sizes = queries
        .iter()
        .map(|query| Ok(lazy_client.call_tool("search_tools", json!({"query": query.query}))?.1))
        .collect::<Result<Vec<_>>>()?;
    let mean_bytes = search_sizes.iter().sum::<usize>() / search_sizes.len();
    let max_bytes = search_sizes.iter().copied().max().unwrap_or(0);
    println!(
        "bytes: full list {full_bytes}, lazy list {lazy_bytes}, search mean {mean_bytes} and max {max_bytes}"
    );
    println!(
        "  lazy list and one search: {:.2}% of the full list (at most {:.2}%)",
        compute_percentage(lazy_bytes + mean_bytes, full_bytes),
        compute_percentage(lazy_bytes + max_bytes, full_bytes)
    );

    let mut client = StdioClient::start_with_servers(
        json!({"logs": {"tools": [{"name": "tail"}]}}).as_object().context("`servers` is not an object")?,
        json!({}),
    )?;
    let (preview, preview_bytes) = client.call_tool("logs__tail", json!({}))?;
    let (grep_result, grep_bytes) =
        client.call_tool("get_result", json!({"callId": preview["callId"], "grep": "request 9137 "}))?;
    ensure!(grep_result["matches"] == 1, "expected 1 match from `grep`, got {grep_result}");
    let (used_bytes, total_bytes) = (
        preview_bytes + grep_bytes,
        preview["totalBytes"].as_u64().context("`totalBytes` is missing")? as usize,
    );
    println!(
        "one line of a {total_bytes}-byte log: {used_bytes} bytes with the preview, {:.2}%",
        compute_percentage(used_bytes, total_bytes)
    );
    Ok(())
}

/// Replicates the catalog with one server per copy, which preserves each term's relative frequency.
fn measure_latency(servers: &Map<String, Value>, queries: &[Query]) -> Result<()> {
    let prefix_tool_names = |(name, server): (&String, &Value)| {
        let mut tools = server["tools"].as_array().cloned().unwrap_or_default();
        tools.iter_mut().for_each(|tool| {
            tool["name"] = format!("{name}_{}", tool["name"].as_str().unwrap_or_default()).into()
        });
        tools
    };
    let tools: Vec<_> = servers.iter().flat_map(prefix_tool_names).collect();
    let copies: Map<_, _> = (0..LARGE_CATALOG_TOOL_COUNT.div_ceil(tools.len()))
        .map(|index| (format!("copy{index}"), json!({"tools": tools})))
        .collect();
    let mut client = StdioClient::start_with_servers(&copies, json!({"expose": "lazy"}))?;
    let mut measure_query = |query: &Query| {
        let start_time = Instant::now();
        client.call_tool("search_tools", json!({"query": query.query})).map(|_| start_time.elapsed())
    };
    let first_latency = measure_query(&queries[0])?;
    let mut latencies = queries.iter().cycle().take(2000).map(measure_query).collect::<Result<Vec<_>>>()?;
    latencies.sort();
    println!(
        "{} tools, client round trip: p50 {:.0?}, p99 {:.0?}; the first search takes {first_latency:.0?}",
        copies.len() * tools.len(),
        latencies[1000],
        latencies[1980]
    );
    Ok(())
}

fn compute_percentage(count: usize, total: usize) -> f64 {
    100.0 * count as f64 / total as f64
}

/// A client of `mcphub mcp serve`, with a dedicated hub that has cached every server's catalog.
struct StdioClient {
    process: Child,
    stdout: BufReader<ChildStdout>,
    home: tempfile::TempDir,
}

impl StdioClient {
    fn start_with_servers(servers: &Map<String, Value>, mut config: Value) -> Result<Self> {
        let home = tempfile::tempdir()?;
        for (index, (name, server)) in servers.iter().enumerate() {
            let tools_path = home.path().join(format!("{index}.json"));
            std::fs::write(&tools_path, server["tools"].to_string())?;
            let description = server["description"].as_str().unwrap_or_default();
            config["servers"][name] = json!({
                "command": std::env::current_exe()?, "args": [SERVE_FLAG, tools_path], "description": description,
            });
        }
        std::fs::write(home.path().join("mcphub.json"), config.to_string())?;
        let probe = build_mcphub_command(home.path(), &["doctor", "--probe"]).output()?;
        let mut process = build_mcphub_command(home.path(), &["mcp", "serve"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let client = Self {
            stdout: BufReader::new(process.stdout.take().context("stdout is not piped")?),
            process,
            home,
        };
        ensure!(probe.status.success(), "{}", String::from_utf8_lossy(&probe.stdout));
        Ok(client)
    }

    /// Returns the `result`, and the size of the whole response in bytes.
    fn send_request(&mut self, method: &str, params: Value) -> Result<(Value, usize)> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.process
            .stdin
            .as_mut()
            .context("stdin is not piped")?
            .write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.stdout.read_line(&mut line)?;
        match serde_json::from_str::<Value>(&line)?["result"].take() {
            result if result.is_object() && result["isError"] != true => Ok((result, line.len())),
            _ => bail!("{method} failed: {line}"),
        }
    }

    /// Returns the first content block parsed as JSON, and the size of the whole response in bytes.
    fn call_tool(&mut self, tool: &str, arguments: Value) -> Result<(Value, usize)> {
        let (result, bytes) =
            self.send_request("tools/call", json!({"name": tool, "arguments": arguments}))?;
        let text = result["content"][0]["text"].as_str().context("`content[0]` has no `text`")?;
        Ok((serde_json::from_str(text)?, bytes))
    }
}

impl Drop for StdioClient {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        let _ = build_mcphub_command(self.home.path(), &["stop"]).output();
    }
}

fn build_mcphub_command(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mcphub"));
    command.args(arguments).env_clear().env("HOME", home).env("MCPHUB_CONFIG", home.join("mcphub.json"));
    command
}

/// Runs an MCP server that lists `serialized_tools`, and responds to any call with a log of about 1 MB.
fn serve_stdio(serialized_tools: &str) -> Result<()> {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let format_log_line = |index| {
            format!(
                "2026-07-28T10:{:02}:00Z INFO request {index} was served in {} ms by worker {}\n",
                index % 60,
                index % 97,
                index % 7
            )
        };
        let result = match request["method"].as_str() {
            Some("server/discover") => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}).to_string()
            }
            Some("tools/list") => format!(r#"{{"tools":{serialized_tools}}}"#),
            _ => json!({"content": [{"type": "text", "text": String::from_iter((0..LOG_LINE_COUNT).map(format_log_line))}]})
                .to_string(),
        };
        println!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request["id"]);
    }
    Ok(())
}
