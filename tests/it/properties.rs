//! Seeded property tests of the parsers, of config edits, of forwarded payloads and of the stats history.

use mcphub::config::edit::{self, ConfigEdit};
use mcphub::config::{Config, FileFormat};
use mcphub::protocol::{self, Frame, Json};
use mcphub::stats::{CallSample, StatsQuery, StatsReport, Usage, UsageHistory, UsageKey};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{self, RngAlgorithm, TestRng, TestRunner};

use crate::support::*;

/// Runs `test` on `case_count` inputs from a fixed seed.
pub fn check_property<S: Strategy>(case_count: u32, inputs: S, test: impl Fn(S::Value)) {
    let config = test_runner::Config {
        cases: case_count,
        failure_persistence: None,
        max_shrink_time: 5000,
        ..Default::default()
    };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let run_case = |input| {
        test(input);
        Ok(())
    };
    runner.run(&inputs, run_case).unwrap();
}

/// JSON string literals, including escapes that parsing and serializing again would change.
fn build_string_strategy() -> impl Strategy<Value = String> {
    let fragments = [
        "a",
        "name",
        "é",
        "🦀",
        "\u{2028}",
        " ",
        "{",
        r"\n",
        r"\\",
        r#"\""#,
        r"\/",
        r"\u0041",
        r"\u00E9",
        r"\ud83e\udd80",
        r"\u0000",
        "0123456789abcdefg",
    ];
    vec(select(Vec::from(fragments)), 0..8).prop_map(|fragments| format!("\"{}\"", fragments.concat()))
}

fn build_json_strategy() -> impl Strategy<Value = String> {
    let scalars = select(
        &[
            "null",
            "true",
            "false",
            "0",
            "-0",
            "1.50",
            "1e+2",
            "9007199254740993",
            "-123456789012345678901234567890.5E-3",
        ][..],
    );
    prop_oneof![scalars.prop_map(String::from), build_string_strategy()].prop_recursive(4, 32, 4, |inner| {
        let spaced = (select(&["", " ", "\t "][..]), inner)
            .prop_map(|(space, value)| format!("{space}{value}{space}"));
        let members = vec(
            (build_string_strategy(), spaced.clone()).prop_map(|(key, value)| format!("{key}:{value}")),
            0..4,
        );
        prop_oneof![
            vec(spaced, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            members.prop_map(|members| format!("{{{}}}", members.join(",")))
        ]
    })
}

#[test]
fn scanner_accepts_the_same_input_as_serde_json() {
    let mutations = vec((any::<prop::sample::Index>(), select(&b"{}[],:\"\\0.eE-+ \n\x01u\xff"[..])), 0..3);
    check_property(5000, (build_json_strategy(), mutations), |(json, mutations)| {
        let mut bytes = json.into_bytes();
        for (index, byte) in mutations {
            *index.get_mut(&mut bytes) = byte;
        }
        let is_valid =
            str::from_utf8(&bytes).is_ok() && serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok();
        assert_eq!(Json::parse_bytes(bytes.clone()).is_ok(), is_valid);
        let message = [br#"{"jsonrpc":"2.0","id":1,"result":{"x":["#, &bytes[..], b"]}}"].concat();
        assert!(!is_valid || Frame::parse_frame(message.into()).is_ok());
    });
}

#[test]
fn split_strings_decode_like_whole_strings() {
    check_property(2000, (build_string_strategy(), 1..20usize), |(quoted, limit)| {
        let (mut remaining, mut text) = (&quoted.as_bytes()[1..quoted.len() - 1], String::new());
        while !remaining.is_empty() {
            let (split_offset, decoded_length) = protocol::split_escaped(remaining, limit);
            assert_eq!(protocol::unescape_string(&remaining[..split_offset]).len(), decoded_length);
            text += &protocol::unescape_string(&remaining[..split_offset]);
            remaining = &remaining[split_offset..];
        }
        assert_eq!(text, serde_json::from_str::<String>(&quoted).unwrap());
        assert_eq!(
            text.chars().map(protocol::get_escaped_length).sum::<usize>() + 2,
            json!(text).to_string().len()
        );
    });
}

/// Only the members that `docs/protocol.md` lists may differ.
#[test]
fn payloads_are_forwarded_byte_for_byte() {
    let environment = TestEnvironment::new(
        &[("old", ProtocolGeneration::Legacy.build_spec()), ("new", ProtocolGeneration::Modern.build_spec())],
        "",
    );
    let agent = std::cell::RefCell::new(environment.start_stdio_client("", ProtocolGeneration::Legacy));
    let modern_meta = r#","io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}"#;
    check_property(
        300,
        (build_json_strategy(), select(&["old", "new"][..]), any::<bool>()),
        |(value, server, is_modern)| {
            let mut agent = agent.borrow_mut();
            let mut call_tool = |tool: &str, arguments: &str| {
                let meta = format!(r#"{{"custom":{value}{}}}"#, if is_modern { modern_meta } else { "" });
                let params = format!(
                    r#"{{"name":"{server}__{tool}","arguments":{arguments},"unknown":{value},"_meta":{meta}}}"#
                );
                agent.write_line(format!(
                    r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#
                ));
                agent.wait_for_response(1)
            };
            let arguments = format!(r#"{{ "v": {value} }}"#);
            let received_params = call_tool("echo", &arguments).expect_text();
            let expected_prefix = format!(
                r#"{{"name":"echo","arguments":{arguments},"unknown":{value},"_meta":{{"custom":{value}"#
            );
            assert!(received_params.starts_with(&expected_prefix), "{received_params}");
            let members = format!(
                r#""content":[{{"type":"novel","v":{value}}}],"structuredContent":{value},"_meta":{{"m":{value}}}"#
            );
            let response = call_tool("raw", &json!({"result": format!("{{{members}}}")}).to_string()).raw;
            assert_eq!(
                response,
                format!(
                    r#"{{"jsonrpc":"2.0","id":1,"result":{{{members}{}}}}}"#,
                    if is_modern { r#","resultType":"complete""# } else { "" }
                )
            );
        },
    );
}

/// `apply_edits` parses its result, and fails unless exactly the edited key changed.
#[test]
fn edits_apply_to_every_layout() {
    let layouts = [
        (FileFormat::Yaml, "# kept"),
        (FileFormat::Yaml, "a: {}   # kept\nz: 1"),
        (FileFormat::Yaml, "# kept\n{a: {b: {c: [x, y]},\n  d: {}}}\n"),
        (
            FileFormat::Yaml,
            "---\nz: |\n  text\n\na:\n   b:\n      c:\n         - x\n         - y\n   y: é\n# kept\n",
        ),
        (FileFormat::Toml, "# kept\nz = 1\n[a.b]\nc = ['x', 'y']\n"),
        (FileFormat::Toml, "# kept\nz = 1\na = {b = {c = ['x']}}\n"),
        (
            FileFormat::Json,
            "{\n\t\"a\": {\n\t\t\"b\": {\"c\": [\n\t\t\t\"x\", // x\n\t\t\t\"y\"\n\t\t]} // b\n\t} /* a */ ,\n\t\"z\": 1.50 // kept\n}",
        ),
        (FileFormat::Json, "// kept"),
        (FileFormat::Json, "// kept\n{\"a\": {\"b\": {\"c\": [\"x\"],},}}"),
    ];
    let paths: [&[&str]; 5] =
        [&["a", "b", "c"], &["a", "b", "no"], &["a", "d", "k: *"], &["a", "d", "c"], &["é", "b"]];
    let values = [
        json!("plain"),
        json!("*: #\"\n"),
        json!(true),
        json!(7),
        json!([]),
        json!(["y"]),
        json!(["x", "y", "null"]),
        json!({"k": []}),
    ];
    let edit =
        (select(Vec::from(paths)), proptest::option::weighted(0.7, select(Vec::from(values))), 1..4usize);
    let edit = edit.prop_map(|(path, value, depth)| {
        value.map_or(ConfigEdit::remove_key(&path[..depth.min(path.len())]), |value| {
            ConfigEdit::set_value(path, value)
        })
    });
    check_property(3000, (select(Vec::from(layouts)), vec(edit, 1..5)), |((format, source), edits)| {
        let edited = edit::apply_edits(source, format, &edits).unwrap();
        assert!(edited.contains("kept") || source.starts_with("a: {}"), "{edited}");
    });
}

#[test]
fn config_parser_never_panics() {
    let fragments = [
        "servers:", "agents:", "a:", "- ", "\n", "  ", "[", "]", "{", "}", ",", "&x ", "*x", "<<: ", "é",
        "\"", "|", "? ", "---", "=", "#", "\t", "\r",
    ];
    check_property(
        5000,
        (vec(select(Vec::from(fragments)), 0..16), select(&["c.yaml", "c.toml", "c.json"][..])),
        |(fragments, name)| {
            if let Err(error) = Config::parse_source(&fragments.concat(), name.as_ref()) {
                assert!(error.to_string().starts_with(&format!("{name}:")), "{error}");
            }
        },
    );
}

#[test]
fn compaction_keeps_counts_exact_and_percentiles_within_one_percent() {
    check_property(
        8,
        vec((0..200_000u64, 1..60_000_000u64, select(&[1, 1, 2, 255, 256, 900][..])), 1..200),
        |calls| {
            let environment = TestEnvironment::new(&[], "");
            let paths = mcphub::config::Paths::resolve_paths(
                Some(&environment.resolve_path("c.yaml")),
                Some(&environment.resolve_path("state")),
            )
            .unwrap();
            paths.create_directories().unwrap();
            let history = UsageHistory::open_tables(&environment.open_store(&paths));
            let (key, mut now) = (
                UsageKey { owner: "o".into(), agent: "a".into(), server: "s".into(), tool: "t".into() },
                1_800_000_000,
            );
            for (interval, micros, call_count) in &calls {
                let (mut usage, latency) = (Usage::default(), std::time::Duration::from_micros(*micros));
                (0..*call_count).for_each(|_| {
                    usage.add_sample(&CallSample { latency, bytes_out: 2, ..CallSample::default() })
                });
                now += interval >> (micros % 16);
                history.append_usage(now, &[(key.clone(), usage)].into_iter().collect()).unwrap();
                history.compact_history(now).unwrap();
            }
            let mut latencies = Vec::from_iter(
                calls.iter().flat_map(|(_, micros, call_count)| vec![*micros as f64 / 1000.0; *call_count]),
            );
            latencies.sort_by(f64::total_cmp);
            for agent in [None, Some("a".into())] {
                let report =
                    StatsReport::from_history(&history, &StatsQuery { agent, ..StatsQuery::default() }, now)
                        .unwrap();
                let timeline_call_count =
                    report.timeline.points.iter().map(|point| point.line.counts.calls).sum();
                assert_eq!(
                    [timeline_call_count, report.totals.trend.iter().sum::<u64>()],
                    [latencies.len() as u64; 2]
                );
                for line in [&report.totals, &report.tools[0], &report.agents[0]] {
                    assert_eq!(
                        (line.counts.calls, line.counts.bytes_out),
                        (timeline_call_count, 2 * timeline_call_count)
                    );
                    for (percentile, actual) in [(50, line.p50_ms), (95, line.p95_ms), (99, line.p99_ms)] {
                        let expected = latencies[(latencies.len() * percentile).div_ceil(100) - 1];
                        assert!(
                            (actual / expected - 1.0).abs() < 0.01,
                            "p{percentile} is {expected}, not {actual}"
                        );
                    }
                }
            }
        },
    );
}
