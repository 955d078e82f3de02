//! `search_tools`, `resolve_tool`, and the embedding model.

use crate::support::*;

fn create_environment() -> TestEnvironment {
    let schema = json!({"type": "object", "required": ["title"], "properties": {
        "labels": {"type": "array", "items": {"type": "string"}},
        "title": {"type": "string"},
        "state": {"enum": ["open", "closed"], "default": "open"},
        "assignee": {"anyOf": [{"$ref": "#/$defs/user"}, {"type": "null"}]},
    }, "$defs": {"user": {"type": "object", "properties": {"login": {"type": "string"}}}}});
    let build_tool = |name, description| build_tool_definition(name, description, Value::Null);
    let tracker = json!({
        "tools": [
            {"name": "createIssue", "description": "Open a new issue", "inputSchema": schema},
            build_tool("get_issue", "Show one issue"), build_tool("get_issues", "Show several issues"),
            build_tool("status", "Show the status"), build_tool("x1", "Opaque"),
        ],
        "config": {"tags": ["bugs"], "tool_use_when": {"x1": ["rotate credentials"]}},
    });
    let weather = json!({
        "tools": [build_tool("forecast", "查询城市的天气预报"), build_tool("status", "Show the status")],
        "config": {"use_when": ["umbrella needed"]},
    });
    TestEnvironment::new(
        &[("tracker", tracker), ("weather", weather)],
        "expose: lazy\nagents: {narrow: {tools: [tracker__get_issues]}}",
    )
}

#[test]
fn best_match_is_ranked_first() {
    let environment = create_environment();
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    for (query, expected) in [
        ("get_issue", "tracker__get_issue"),
        ("get issues", "tracker__get_issues"),
        ("weather__status", "weather__status"),
        ("creating an issue", "tracker__createIssue"),
        ("assignee", "tracker__createIssue"),
        ("forcast", "weather__forecast"),
        ("北京天气", "weather__forecast"),
        ("rotate my credentials", "tracker__x1"),
        ("bugs status", "tracker__status"),
        ("umbrella status", "weather__status"),
    ] {
        assert_eq!(agent.search_tools(query)[0], expected, "{query}");
        assert_eq!(environment.run_json_command(&format!("search {query}"))["matches"][0]["name"], expected);
    }
    let response =
        agent.call_tool("retrieve_tools", json!({"query": "status", "server": "weather"})).expect_json();
    assert_eq!(
        response["matches"],
        json!([{"name": "weather__status", "server": "weather", "tool": "status", "description": "Show the status", "signature": "()"}])
    );
    assert_eq!(
        environment.run_json_command("search create issue -n 1 --agent narrow")["matches"][0]["name"],
        "tracker__get_issues",
        "the scope is applied before the limit"
    );
}

#[test]
fn resolve_tool_reports_its_confidence() {
    let environment = create_environment();
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let mut resolve_query = |query| agent.call_tool("resolve_tool", json!({"query": query})).expect_json();
    let resolution = resolve_query("create a new issue");
    assert_eq!(
        json!([resolution["status"], resolution["best"]["name"], resolution["arguments"]]),
        json!(["confident", "tracker__createIssue", {"title": "<string>"}])
    );
    assert_eq!(
        ["status", "show the status", "launch a rocket", "show rocket telemetry dashboards"]
            .map(|query| resolve_query(query)["status"].clone()),
        ["ambiguous", "ambiguous", "no_match", "no_match"]
    );
}

#[test]
fn invalid_call_returns_the_signature_or_a_suggestion() {
    let environment = create_environment();
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let mut get_call_error = |arguments| {
        let error_text = agent.call_tool("call_tool", arguments).expect_error_text();
        serde_json::from_str::<Value>(&error_text).unwrap()["error"].as_str().unwrap().to_owned()
    };
    let signature = r#"tracker__createIssue(title: string, labels?: string[], state?: "open"|"closed" = "open", assignee?: {login?: string})"#;
    assert_eq!(
        get_call_error(json!({"tool": "createIssue"})),
        format!("`arguments` lacks title. The signature is {signature}")
    );
    assert_contains(
        get_call_error(json!({"tool": "tracker__creatIssue"})),
        "did you mean tracker__createIssue",
    );
    assert_contains(get_call_error(json!({"tool": "status"})), "tracker__status, weather__status");
    assert!(environment.get_received_messages("tracker", "tools/call").is_empty());
    assert_eq!(
        agent
            .call_tool("call_tool", json!({"tool": "createIssue", "arguments": "{\"title\": \"t\"}"}))
            .expect_json()["arguments"]["title"],
        "t"
    );
    let mut scoped_agent = environment.start_stdio_client("--agent narrow", ProtocolGeneration::Legacy);
    let error_text = scoped_agent.call_tool("call_tool", json!({"tool": "forecas"})).expect_error_text();
    assert!(!error_text.contains("forecast"), "a tool out of scope is suggested: {error_text}");
}

/// A BERT with no layers and four dimensions, in which `car` and `automobile` have the same embedding.
#[cfg(feature = "semantic")]
fn write_model(environment: &TestEnvironment, directory: &str) {
    let word_vectors = [
        ("[UNK]", [0.0; 4]),
        ("car", [1.0, -1.0, 0.0, 0.0]),
        ("automobile", [1.0, -1.0, 0.0, 0.0]),
        ("cake", [0.0, 0.0, 1.0, -1.0]),
    ];
    let tensors: [(&str, &[usize], Vec<f32>); 5] = [
        ("word_embeddings.weight", &[4, 4], word_vectors.iter().flat_map(|(_, vector)| *vector).collect()),
        ("position_embeddings.weight", &[32, 4], vec![0.0; 128]),
        ("token_type_embeddings.weight", &[1, 4], vec![0.0; 4]),
        ("LayerNorm.weight", &[4], vec![1.0; 4]),
        ("LayerNorm.bias", &[4], vec![0.0; 4]),
    ];
    let build_tensor = |(name, dimensions, values): (&str, &[usize], _)| {
        (
            format!("embeddings.{name}"),
            candle_core::Tensor::from_vec(values, dimensions, &candle_core::Device::Cpu).unwrap(),
        )
    };
    let model_config = json!({
        "model_type": "bert", "vocab_size": 4, "hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 0,
        "num_attention_heads": 1, "max_position_embeddings": 32, "type_vocab_size": 1, "layer_norm_eps": 1e-12,
    });
    let vocabulary = Value::from_iter(word_vectors.iter().zip(0..).map(|((word, _), id)| (*word, id)));
    let tokenizer = json!({"pre_tokenizer": {"type": "Whitespace"}, "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}});
    environment.write_file(&format!("{directory}/config.json"), &model_config.to_string());
    environment.write_file(&format!("{directory}/tokenizer.json"), &tokenizer.to_string());
    candle_core::safetensors::save(
        &tensors.map(build_tensor).into(),
        environment.resolve_path(directory).join("model.safetensors"),
    )
    .unwrap();
}

#[cfg(feature = "semantic")]
#[test]
fn ranking_becomes_semantic_once_a_model_is_installed() {
    for (directory, config) in
        [(".local/share/mcphub/models/all-MiniLM-L6-v2", ""), ("mine", "search: {model: ~/mine}")]
    {
        let tools = [
            build_tool_definition("bake", "cake", Value::Null),
            build_tool_definition("rent", "car", Value::Null),
        ];
        let servers = [("s", json!({"tools": tools}))];
        let environment = TestEnvironment::new(&servers, "");
        let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        assert!(agent.search_tools("automobile").is_empty());
        write_model(&environment, directory);
        environment.write_config(&servers, config);
        wait_until("the tools are embedded", || {
            (agent.search_tools("automobile") == ["s__rent"]).then_some(())
        });
        environment.run_command("stop");
        assert_eq!(
            environment.run_json_command("search automobile")["ranking"],
            "semantic",
            "the vectors persist across a restart"
        );
    }
}

#[cfg(feature = "semantic")]
#[test]
fn download_with_a_wrong_checksum_is_discarded() {
    let environment = TestEnvironment::new(&[], "");
    let (_mirror, port) = environment.start_http_fixture("mirror", json!({}));
    let output = capture_output(
        environment.build_command("model pull").env("HF_ENDPOINT", format!("http://127.0.0.1:{port}")),
    );
    assert_eq!(output.code, 1);
    assert_contains(output.stderr, "config.json does not have the expected checksum");
    let model_directory = environment.resolve_path(".local/share/mcphub/models/all-MiniLM-L6-v2");
    assert_eq!(model_directory.read_dir().unwrap().count(), 0);
}
