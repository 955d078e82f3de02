//! Secrets from commands and vaults, private CAs and proxies.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

fn get_server_environment(agent: &mut impl McpClient) -> Value {
    agent.call_tool("s__info", json!({})).expect_json()
}

#[test]
fn secret_command_runs_once_when_a_server_starts() {
    let server = json!({"config": {"env": {"KEY": "a-${secret:key}"}, "share": "all"}});
    let config = r#"secrets: {key: {command: [sh, -c, "echo >> runs; echo $WHO-marker"]}}"#;
    let environment = TestEnvironment::new(&[("s", server)], config);
    let start_agent = |user| {
        StdioClient::start_process(
            environment.build_command("mcp serve").env("WHO", user),
            ProtocolGeneration::Legacy,
        )
        .initialize_session()
    };
    let (mut first, mut second, mut other) = (start_agent("ada"), start_agent("ada"), start_agent("bob"));
    let count_runs = || environment.read_file(".config/mcphub/runs").len();
    let infos = [&mut first, &mut second, &mut other].map(get_server_environment);
    assert_eq!(
        infos.each_ref().map(|info| &info["env"]["KEY"]),
        ["a-ada-marker", "a-ada-marker", "a-bob-marker"]
    );
    assert!(
        infos[0]["pid"] == infos[1]["pid"]
            && infos[0]["pid"] != infos[2]["pid"]
            && infos[0]["env"]["WHO"].is_null()
    );
    assert_eq!(count_runs(), 2);
    assert_contains(
        first.call_tool("s__crash", json!({"say": "ada-marker"})).expect_error_text(),
        "last words: ***",
    );
    for command in ["logs", "logs s", "status", "doctor", "audit"] {
        assert!(!environment.try_run_command(command).stdout.contains("ada-marker"), "{command}");
    }

    drop((first, second, other));
    environment.run_command("stop");
    assert_eq!(
        (start_agent("ada").list_tool_names().len(), count_runs()),
        (13, 2),
        "a saved list needs no secret"
    );
}

#[test]
fn changed_secret_replaces_the_instance_and_reports_a_state_reset() {
    let server = json!({"era": "legacy", "config": {"env": {"KEY": "${secret:key}"}, "max_instances": 1}});
    let config = "secrets: {key: {command: [cat, key], ttl: 1s}}\nrequire_mcp_auth: false";
    let check_rotation = |environment: &TestEnvironment, caller: &mut dyn McpClient| {
        let mut pid = Value::Null;
        for key in ["first", "second", "third"] {
            std::fs::rename(
                environment.write_file("key", key),
                environment.resolve_path(".config/mcphub/key"),
            )
            .unwrap();
            let reply = wait_until("the new secret is used", || {
                Some(caller.call_tool("s__info", json!({}))).filter(|reply| reply.expect_json()["pid"] != pid)
            });
            assert_eq!(reply.raw.contains("state was reset"), key != "first");
            assert_eq!(reply.expect_json()["env"]["KEY"], key);
            wait_until("the old instance stops", || (pid.is_null() || !is_alive(&pid)).then_some(()));
            pid = reply.expect_json()["pid"].clone();
        }
    };
    let [stdio_environment, http_environment] =
        [(); 2].map(|()| TestEnvironment::new(&[("s", server.clone())], config));
    stdio_environment.write_file(".config/mcphub/key", "first");
    check_rotation(
        &stdio_environment,
        &mut stdio_environment.start_stdio_client("", ProtocolGeneration::Legacy),
    );
    check_rotation(
        &http_environment,
        &mut http_environment.start_http_hub().connect_client("/mcp", "", ProtocolGeneration::Modern),
    );
}

#[test]
fn failing_or_slow_secret_blocks_only_its_server() {
    let build_spec = |name: &str| json!({"config": {"env": {"KEY": format!("${{secret:{name}}}")}}});
    let config = r#"secrets:
  locked: {command: [sh, -c, "echo half-a-secret; echo not signed in: half-a-secret >&2; exit 1"]}
  slow: {command: [sh, -c, "until [ -e $HOME/gate ]; do sleep 0.01; done; echo late"]}"#;
    let environment = TestEnvironment::new(
        &[("bad", build_spec("locked")), ("s", build_spec("slow")), ("good", json!({}))],
        config,
    );
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    agent.start_call(1, "s__info", json!({}));
    let expected_error =
        "${secret:locked} cannot be read: its command ended with exit status: 1. not signed in: ***";
    assert_contains(agent.call_tool("bad__echo", json!({})).expect_error_text(), expected_error);
    assert_contains(environment.run_command("status"), expected_error);
    agent.call_tool("good__echo", json!({})).expect_text();
    assert!(environment.get_started_pids("bad").is_empty() && environment.get_started_pids("s").is_empty());
    environment.write_file("gate", "");
    assert_eq!(agent.wait_for_response(1).expect_json()["env"]["KEY"], "late");

    environment.write_config(&[("s", build_spec("lockd"))], config);
    assert_contains(
        environment.run_failing_command("doctor"),
        "unknown secret `lockd`; did you mean `locked`?",
    );
}

#[test]
fn vault_setting_wraps_the_command() {
    let server = json!({"config": {"vault": "work", "vault_only": ["A", "B"], "vault_prefix": "GH_"}});
    let environment = TestEnvironment::new(&[("s", server), ("plain", json!({}))], "");
    let script = "#!/bin/sh\nexport GIVEN=\"$1 $2 $3 $4 $5 $6 $7 $8\"\nshift 8\nexec \"$@\"\n";
    let path = environment.write_file("bin/tvault", script);
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = environment.build_command("mcp serve");
    let mut agent = StdioClient::start_process(
        command.env("PATH", environment.resolve_path("bin")).env("TVAULT_PASSPHRASE", "open"),
        ProtocolGeneration::Legacy,
    )
    .initialize_session();
    let env = &get_server_environment(&mut agent)["env"];
    assert_eq!(
        [&env["GIVEN"], &env["TVAULT_PASSPHRASE"]],
        ["run --project work --only A,B --prefix GH_ --", "open"]
    );
    assert!(agent.call_tool("plain__info", json!({})).expect_json()["env"]["TVAULT_PASSPHRASE"].is_null());
}

#[test]
fn private_ca_is_trusted_only_when_configured_and_works_through_a_proxy_tunnel() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) =
        environment.start_http_fixture("remote", json!({"certificate": environment.resolve_path("ca.pem")}));
    let mut server = json!({"config": {"url": format!("https://localhost:{port}/mcp")}});
    environment.write_config(&[("s", server.clone())], "");
    assert_contains(environment.run_failing_command("call s__echo"), "name it in `ca_file`");
    environment.run_command("stop");
    environment.write_file("roots/ca.pem", &environment.read_file("ca.pem"));
    let cert_directories = format!("/nowhere:{}", environment.resolve_path("roots").display());
    assert_eq!(
        capture_output(environment.build_command("call s__echo").env("SSL_CERT_DIR", cert_directories)).code,
        0
    );
    server["config"]["ca_file"] = "~/ca.pem".into();
    environment.write_config(&[("s", server)], "");
    environment.run_command("call s__echo");

    let (proxy, (request_sender, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let address = format!("http://ada:p%40ss@{}", proxy.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in proxy.incoming().map_while(Result::ok) {
            request_sender.send(h1::read_head(&mut BufReader::new(&client)).unwrap()).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let call_with_no_proxy = |no_proxy| {
        capture_output(
            environment.build_command("call s__echo").env("HTTPS_PROXY", &address).env("no_proxy", no_proxy),
        )
        .code
    };
    assert_eq!((call_with_no_proxy("localhost"), requests.try_iter().count()), (0, 0));
    assert_eq!(call_with_no_proxy("example.com"), 0);
    let (request_line, headers) = requests.try_recv().unwrap();
    assert_eq!(
        [request_line.trim(), &headers["proxy-authorization"]],
        [&format!("CONNECT localhost:{port} HTTP/1.1"), "Basic YWRhOnBAc3M="]
    );
}

#[test]
fn plain_http_request_reaches_the_proxy_in_absolute_form() {
    let environment =
        TestEnvironment::new(&[("s", json!({"config": {"url": "http://mcp.invalid/mcp"}}))], "");
    let (_proxy, port) = environment.start_http_fixture("proxy", json!({}));
    assert_eq!(
        capture_output(
            environment.build_command("call s__echo").env("http_proxy", format!("127.0.0.1:{port}"))
        )
        .code,
        0
    );
    assert_contains(
        environment.read_request_log("proxy")[1]["request"].as_str().unwrap(),
        "POST http://mcp.invalid/mcp ",
    );
}
