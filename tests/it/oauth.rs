//! Logins to remote servers.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio as Pipe;

use crate::support::*;

fn start_protected_server(environment: &TestEnvironment, oauth: Value, config: &str) -> (ChildGuard, u16) {
    let (server, port) = environment.start_http_fixture("s", json!({"oauth": oauth}));
    environment.write_config(&[("notes", build_remote_spec(port, "/mcp"))], config);
    (server, port)
}

fn set_oauth_spec(environment: &TestEnvironment, oauth: Value) {
    environment.write_spec("s", &json!({"is_http": true, "oauth": oauth}));
}

/// Acts as the browser. With `pastes_callback`, the callback URL goes to the command's stdin, as over SSH.
pub fn log_in(environment: &TestEnvironment, flags: &str, pastes_callback: bool) {
    let mut command = environment.build_command(&format!("login notes --no-browser {flags}"));
    let mut login = ChildGuard(command.stdin(Pipe::piped()).stderr(Pipe::piped()).spawn().unwrap());
    let mut stderr_lines = BufReader::new(login.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let authorization_url =
        stderr_lines.find(|line| line.starts_with("  http") || line.starts_with("error")).unwrap();
    assert_contains(&authorization_url, "code_challenge_method=S256");
    let callback_url = send_get_request(authorization_url.trim()).headers["location"].clone();
    if pastes_callback {
        writeln!(
            login.0.stdin.as_ref().unwrap(),
            "http://127.0.0.1/callback?code=a&state=forged\n{callback_url}"
        )
        .unwrap();
    } else {
        assert_contains(
            send_get_request(&callback_url.replace("state=", "state=forged")).next().unwrap().raw,
            "not the login",
        );
        assert_contains(send_get_request(&callback_url).next().unwrap().raw, "You are logged in");
    }
    assert_contains(String::from_iter(stderr_lines), "It has 13 tools");
    assert!(login.0.wait().unwrap().success());
}

fn get_last_token(environment: &TestEnvironment) -> Value {
    environment.get_received_messages("s", "tools/call").pop().unwrap()["headers"]["authorization"].clone()
}

pub fn count_token_requests(environment: &TestEnvironment, server: &str, grant: &str) -> usize {
    let is_token_request = |entry: &&Value| {
        entry["line"].as_str().is_some_and(|line| line.contains(&format!("grant_type={grant}")))
    };
    environment.read_request_log(server).iter().filter(is_token_request).count()
}

#[test]
fn protected_server_works_between_login_and_logout() {
    let environment = TestEnvironment::new(&[], "").with_sled_store();
    let _server = start_protected_server(&environment, json!({"account": "ada", "epoch": 1}), "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_contains(
        agent.call_tool("notes__echo", json!({})).expect_error_text(),
        "server notes needs a login; run `mcphub login notes`",
    );
    assert_eq!(
        agent.call_tool("list_servers", json!({})).expect_json()["servers"][0]["state"],
        "needs login"
    );
    assert_eq!(environment.run_json_command("status")["servers"][0]["state"], "needs login");

    log_in(&environment, "", false);
    assert_eq!(agent.list_tool_names().len(), 13);
    agent.call_tool("notes__echo", json!({})).expect_text();
    assert_eq!(environment.run_json_command("status")["servers"][0]["state"], "running");
    assert_contains(agent.call_tool("notes__echo", json!({"quote_me": 1})).expect_error_text(), "Bearer ***");
    let error_with_tokens = json!({"code": -32602, "message": "bad access.ada.1", "data": ["refresh.ada.0"]});
    assert_eq!(
        agent.call_tool("notes__fail", error_with_tokens).json["error"],
        json!({"code": -32602, "message": "bad ***", "data": ["***"]})
    );
    environment.run_command("stop");
    agent.call_tool("notes__echo", json!({})).expect_text();
    assert_eq!(get_last_token(&environment), "Bearer access.ada.1");
    let (logins_path, database_bytes) = (
        environment.get_state_directory().join("logins.json"),
        std::fs::read(environment.get_state_directory().join("store/db")).unwrap(),
    );
    assert_eq!(
        (
            environment.get_file_mode(logins_path.to_str().unwrap()),
            memchr::memmem::find(&database_bytes, b"access.ada")
        ),
        (0o600, None)
    );

    environment.run_command("logout notes");
    assert_contains(agent.call_tool("notes__echo", json!({})).expect_error_text(), "needs a login");
    assert!(!environment.read_file(logins_path.to_str().unwrap()).contains("ada"));
    assert_contains(environment.run_failing_command("logout notes"), "there is no login to notes");
}

#[test]
fn five_callers_share_one_refresh_of_a_rotating_token() {
    let environment = TestEnvironment::new(&[], "");
    let _server = start_protected_server(&environment, json!({"account": "ada", "epoch": 0}), "");
    log_in(&environment, "", true);
    let mut agents = [(); 5].map(|()| environment.start_stdio_client("", ProtocolGeneration::Legacy));
    for epoch in 1..=3 {
        set_oauth_spec(&environment, json!({"epoch": epoch}));
        agents.iter_mut().for_each(|agent| agent.start_call(epoch, "notes__echo", json!({})));
        agents.iter_mut().for_each(|agent| drop(agent.wait_for_response(epoch).expect_text()));
        assert_eq!(count_token_requests(&environment, "s", "refresh_token"), epoch);
        // The next hub must find the newest token.
        send_signal(&environment.get_hub_pid(), rustix::process::Signal::KILL);
        environment.run_command("tools");
    }
    set_oauth_spec(&environment, json!({"epoch": 4, "is_revoked": true}));
    agents.iter_mut().for_each(|agent| {
        assert_contains(agent.call_tool("notes__echo", json!({})).expect_error_text(), "needs a login")
    });
    assert_eq!(count_token_requests(&environment, "s", "refresh_token"), 4);
    environment.run_command("stop");
    assert_eq!(environment.run_json_command("status")["servers"][0]["state"], "needs login");
}

#[test]
fn token_is_renewed_before_it_expires() {
    let environment = TestEnvironment::new(&[], "");
    let _server = start_protected_server(&environment, json!({"account": "ada", "epoch": 0, "life": 2}), "");
    log_in(&environment, "", true);
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Modern);
    wait_until("it is renewed", || {
        agent.call_tool("notes__echo", json!({})).expect_text();
        (count_token_requests(&environment, "s", "refresh_token") > 0).then_some(())
    });
}

#[test]
fn profile_uses_its_own_account_and_no_other() {
    let environment = TestEnvironment::new(&[], "");
    let _server = start_protected_server(
        &environment,
        json!({"account": "admin", "epoch": 0}),
        "profiles: {reviewer: {}, plain: {}}",
    );
    log_in(&environment, "", true);
    set_oauth_spec(&environment, json!({"account": "reader", "epoch": 0}));
    log_in(&environment, "--profile reviewer", true);
    let (tokens, hub) = (
        ["a", "r --profile reviewer", "p --profile plain"]
            .map(|token_args| environment.create_token(token_args)),
        environment.start_http_hub(),
    );
    let call_and_get_account = |token: usize, path| {
        hub.connect_client(path, &tokens[token], ProtocolGeneration::Modern)
            .call_tool("notes__echo", json!({}))
            .expect_text();
        get_last_token(&environment).as_str().unwrap().split('.').nth(1).unwrap().to_owned()
    };
    assert_eq!(
        [call_and_get_account(0, "/mcp"), call_and_get_account(1, "/mcp"), call_and_get_account(2, "/mcp")],
        ["admin", "reader", "admin"]
    );
    assert_eq!(
        [
            call_and_get_account(0, "/mcp/p/reviewer"),
            call_and_get_account(1, "/mcp/p/plain"),
            call_and_get_account(2, "/mcp/p/reviewer")
        ],
        ["admin", "reader", "admin"]
    );

    set_oauth_spec(&environment, json!({"epoch": 1, "is_revoked": true}));
    let login_error = hub
        .connect_client("/mcp", &tokens[1], ProtocolGeneration::Modern)
        .call_tool("notes__echo", json!({}))
        .expect_error_text();
    assert_contains(login_error, "`mcphub login notes --profile reviewer`");
    set_oauth_spec(&environment, json!({"epoch": 1}));
    assert_eq!(call_and_get_account(0, "/mcp"), "admin");
    hub.connect_client("/mcp", &tokens[1], ProtocolGeneration::Modern)
        .call_tool("notes__echo", json!({}))
        .expect_error_text();
}

#[test]
fn credentials_are_sent_only_to_their_resource_and_issuer() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) = start_protected_server(&environment, json!({"account": "ada", "epoch": 0}), "");
    let (_other_server, other_port) = environment.start_http_fixture("other", json!({"oauth": {"epoch": 0}}));
    log_in(&environment, "", true);
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);

    environment.write_spec(
        "s",
        &json!({"is_http": true, "oauth": {"epoch": 1, "issuer": format!("http://127.0.0.1:{other_port}")}}),
    );
    assert_contains(agent.call_tool("notes__echo", json!({})).expect_error_text(), "needs a login");
    environment
        .write_spec("s", &json!({"is_http": true, "moved_to": format!("http://127.0.0.1:{other_port}/mcp")}));
    for (port, path, expected_error) in
        [(other_port, "/mcp", "needs a login"), (port, "/moved", "another origin")]
    {
        environment.write_config(&[("notes", build_remote_spec(port, path))], "");
        assert_contains(environment.run_failing_command("call notes__echo"), expected_error);
    }
    assert!(!format!("{:?}", environment.read_request_log("other")).contains("ada"));
}

#[test]
fn client_credentials_need_no_login() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) = environment.start_http_fixture("s", json!({"oauth": {"epoch": 0}}));
    let (_other_server, other_port) = environment.start_http_fixture("other", json!({"oauth": {"epoch": 0}}));
    let mut server = build_remote_spec(port, "/mcp");
    server["config"]["oauth"] =
        json!({"grant": "client_credentials", "client_id": "robot", "client_secret": "${secret:key}"});
    environment.write_config(&[("notes", server)], "secrets: {key: {command: [echo, robots-secret]}}");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    for epoch in [0, 0, 1] {
        set_oauth_spec(&environment, json!({"epoch": epoch}));
        agent.call_tool("notes__echo", json!({})).expect_text();
        assert_eq!(get_last_token(&environment), format!("Bearer access.robot.{epoch}"));
    }
    assert_eq!(count_token_requests(&environment, "s", "client_credentials"), 2);
    assert_contains(environment.run_failing_command("login notes"), "need no login");

    set_oauth_spec(&environment, json!({"epoch": 2, "issuer": format!("http://127.0.0.1:{other_port}")}));
    assert_contains(
        agent.call_tool("notes__echo", json!({})).expect_error_text(),
        "put it in `oauth.issuer`",
    );
    assert_eq!(count_token_requests(&environment, "other", ""), 0);
}

#[test]
fn preregistered_client_uses_the_configured_port_and_scopes() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) =
        environment.start_http_fixture("s", json!({"oauth": {"account": "ada", "epoch": 1}}));
    let (mut server, callback_port) = (build_remote_spec(port, "/mcp"), find_free_port());
    server["config"]["oauth"] =
        json!({"client_id": 12345, "callback_port": callback_port, "scopes": ["read"]});
    environment.write_config(&[("notes", server)], "");
    log_in(&environment, "", false);
    let request_log = json!(environment.read_request_log("s")).to_string();
    for expected_parameter in
        ["client_id=12345", "scope=read", &format!("127.0.0.1%3A{callback_port}%2Fcallback")]
    {
        assert_contains(&request_log, expected_parameter);
    }
    assert!(!request_log.contains("/register"));
}
