//! Callers with JWTs, and TLS on the HTTP port.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::support::*;

struct OidcProvider {
    _server: ChildGuard,
    issuer: String,
}

struct SigningKey {
    id: &'static str,
    key_pair: rcgen::KeyPair,
}

impl SigningKey {
    fn new(id: &'static str) -> Self {
        Self { id, key_pair: rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    fn to_public_jwk(&self) -> Value {
        let (x, y) = self.key_pair.public_key_raw()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }
}

impl OidcProvider {
    fn start_provider(environment: &TestEnvironment, key: &SigningKey) -> Self {
        let (_server, port) = environment
            .start_http_fixture("idp", json!({"oauth": {"keys": [{"kty": "unknown"}, key.to_public_jwk()]}}));
        let issuer = format!("http://127.0.0.1:{port}");
        let config = format!(
            "oidc: {{issuer: '{issuer}', audience: hub, claim: realm.roles, profiles: {{ops: all, dev: few}}}}\n\
             profiles: {{all: {{rate_limit: 3/h}}, few: {{tools: {{deny: ['s:big']}}}}}}"
        );
        environment.write_config(&[("s", json!({}))], &config);
        Self { _server, issuer }
    }

    /// Valid claims with `changes` applied. A null value removes its claim.
    fn build_claims(&self, changes: Value) -> Value {
        let mut claims = json!({
            "iss": self.issuer,
            "aud": ["hub"],
            "sub": "ada",
            "exp": mcphub::clock::get_unix_seconds() + 600,
            "realm": {"roles": ["dev"]},
        });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }

    fn sign_jwt(&self, key: &SigningKey, changes: Value) -> String {
        let header = Header { kid: Some(key.id.into()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(
            &header,
            &self.build_claims(changes),
            &EncodingKey::from_ec_der(&key.key_pair.serialize_der()),
        )
        .unwrap()
    }
}

#[test]
fn accepts_only_a_valid_jwt_with_a_matching_claim() {
    let environment = TestEnvironment::new(&[], "");
    let key = SigningKey::new("one");
    let provider = OidcProvider::start_provider(&environment, &key);
    let hub = environment.start_http_hub();
    let now = mcphub::clock::get_unix_seconds();
    let encode_part = |part: Value| BASE64.encode(part.to_string());
    let shared_key = EncodingKey::from_secret(key.to_public_jwk().to_string().as_bytes()).unwrap();
    let cases = [
        (provider.sign_jwt(&key, json!({"exp": now - 1})), 401, "has expired"),
        (provider.sign_jwt(&key, json!({"exp": null})), 401, "no `exp`"),
        (provider.sign_jwt(&key, json!({"nbf": now + 300})), 401, "not valid yet"),
        (provider.sign_jwt(&key, json!({"aud": "other"})), 401, "audience is not hub"),
        (provider.sign_jwt(&key, json!({"aud": null})), 401, "no `aud`"),
        (provider.sign_jwt(&key, json!({"iss": "http://other"})), 401, "`iss` is not `oidc.issuer`"),
        (provider.sign_jwt(&key, json!({"sub": null})), 401, "no `sub`"),
        (provider.sign_jwt(&SigningKey::new("one"), json!({})), 401, "no key of the issuer"),
        (
            format!(
                "{}.{}.",
                encode_part(json!({"alg": "none"})),
                encode_part(provider.build_claims(json!({})))
            ),
            401,
            "not a signed JWT",
        ),
        (
            jsonwebtoken::encode(&Header::default(), &provider.build_claims(json!({})), &shared_key).unwrap(),
            401,
            "HS256 is not in",
        ),
        (provider.sign_jwt(&key, json!({"realm": {"roles": ["guest"]}})), 403, "`oidc.profiles`"),
    ];
    for (jwt, status, expected_reason) in cases {
        let response = hub
            .new_uninitialized_client("/mcp", &jwt, ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}));
        assert_eq!(response.status, status, "{expected_reason}");
        assert_contains(response.read_response().raw, expected_reason);
    }
    let valid_jwt = provider.sign_jwt(&key, json!({}));
    let tool_names = hub.connect_client("/mcp", &valid_jwt, ProtocolGeneration::Legacy).list_tool_names();
    assert!(
        tool_names.contains(&"s__echo".into()) && !tool_names.contains(&"s__big".into()),
        "{tool_names:?}"
    );
    hub.connect_client("/mcp", &environment.create_token("t"), ProtocolGeneration::Legacy)
        .call_tool("s__echo", json!({}))
        .expect_text();

    let challenge = &hub
        .new_uninitialized_client("/mcp", "", ProtocolGeneration::Legacy)
        .send_raw_request("POST", "")
        .headers["www-authenticate"];
    let metadata =
        send_get_request(challenge.split("resource_metadata=\"").nth(1).unwrap().trim_end_matches('"'))
            .next()
            .unwrap()
            .json;
    assert_eq!(metadata["resource"], format!("http://{}/mcp", hub.address));
    assert_eq!(metadata["authorization_servers"], json!([provider.issuer]));
}

#[test]
fn jwks_uri_algorithms_and_name_claim_are_configurable() {
    let environment = TestEnvironment::new(&[], "");
    let key = SigningKey::new("one");
    let provider = OidcProvider::start_provider(&environment, &key);
    let write_oidc_config = |algorithm: &str| {
        let oidc = json!({
            "issuer": "http://127.0.0.1:1", "jwks_uri": format!("{}/keys", provider.issuer), "audience": "hub",
            "algorithms": [algorithm], "name_claim": "email", "scopes": ["mcp"], "profiles": {"dev": "all"},
        });
        environment.write_config(&[("s", json!({}))], &format!("oidc: {oidc}\nprofiles: {{all: {{}}}}"));
    };
    write_oidc_config("ES256");
    let hub = environment.start_http_hub();
    let jwt = provider
        .sign_jwt(&key, json!({"iss": "http://127.0.0.1:1", "groups": "dev", "email": "a@b.example"}));
    hub.connect_client("/mcp", &jwt, ProtocolGeneration::Modern)
        .call_tool("s__echo", json!({}))
        .expect_text();
    assert_contains(environment.run_command("stats --agents"), "oidc:a@b.example#");
    let mut metadata =
        send_get_request(&format!("http://{}/.well-known/oauth-protected-resource", hub.address));
    assert_eq!(metadata.next().unwrap().json["scopes_supported"], json!(["mcp"]));

    write_oidc_config("RS256");
    environment.run_command("status");
    let response = hub
        .new_uninitialized_client("/mcp", &jwt, ProtocolGeneration::Modern)
        .post_request("tools/list", json!({}));
    assert_contains(response.read_response().raw, "ES256 is not in");
}

#[test]
fn each_subject_keeps_one_identity_across_jwts_and_key_rotations() {
    let environment = TestEnvironment::new(&[], "");
    let key = SigningKey::new("one");
    let next_key = SigningKey::new("two");
    let provider = OidcProvider::start_provider(&environment, &key);
    let hub = environment.start_http_hub();
    let build_claims = |subject| json!({"sub": subject, "realm": {"roles": ["dev", "ops"]}});
    let [mut ada, mut bob] = ["ada", "bob"].map(|name| {
        hub.connect_client("/mcp", &provider.sign_jwt(&key, build_claims(name)), ProtocolGeneration::Legacy)
    });
    let result_arguments =
        json!({"callId": ada.call_tool("s__big", json!({"bytes": 100_000})).expect_json()["callId"]});
    assert_contains(
        bob.call_tool("get_result", result_arguments.clone()).expect_error_text(),
        "no result has this callId",
    );

    environment.write_spec("idp", &json!({"is_http": true, "oauth": {"keys": [next_key.to_public_jwk()]}}));
    let mut ada = ada.with_header(
        "authorization",
        &format!("Bearer {}", provider.sign_jwt(&next_key, build_claims("ada"))),
    );
    ada.call_tool("get_result", result_arguments).expect_text();
    assert_ne!(
        ada.call_tool("s__info", json!({})).expect_json()["pid"],
        bob.call_tool("s__info", json!({})).expect_json()["pid"]
    );
    assert_contains(ada.call_tool("s__echo", json!({})).expect_error_text(), "rate limit");
    bob.call_tool("s__echo", json!({})).expect_text();
    assert_eq!(environment.run_json_command("stats --agent oidc:ada")["totals"]["calls"], 2);
    assert_eq!(
        hub.new_uninitialized_client(
            "/mcp",
            &provider.sign_jwt(&key, build_claims("eve")),
            ProtocolGeneration::Legacy
        )
        .send_raw_request("POST", "")
        .status,
        401
    );

    let short_lived_jwt = provider.sign_jwt(&next_key, json!({"exp": mcphub::clock::get_unix_seconds() + 3}));
    assert_eq!(
        hub.connect_client("/mcp", &short_lived_jwt, ProtocolGeneration::Legacy)
            .send_raw_request("GET", "")
            .count(),
        0,
        "the stream ends with its token"
    );
}

#[test]
fn key_parameters_restrict_which_keys_verify_a_jwt() {
    let environment = TestEnvironment::new(&[], "");
    let provider = OidcProvider::start_provider(&environment, &SigningKey::new("unused"));
    let cases = [
        ("unrestricted", json!({}), 200),
        ("verifying", json!({"use": "sig", "alg": "ES256", "key_ops": ["sign", "verify"]}), 200),
        ("encryption-use", json!({"use": "enc"}), 401),
        ("encryption-operation", json!({"key_ops": ["encrypt"]}), 401),
        ("no-operation", json!({"key_ops": []}), 401),
        ("other-signature-algorithm", json!({"alg": "ES384"}), 401),
        ("key-agreement-algorithm", json!({"alg": "ECDH-ES"}), 401),
    ]
    .map(|(key_id, parameters, expected_status)| (SigningKey::new(key_id), parameters, expected_status));
    let key_set = cases.each_ref().map(|(key, parameters, _)| {
        let mut jwk = key.to_public_jwk();
        jwk.as_object_mut().unwrap().extend(parameters.as_object().unwrap().clone());
        jwk
    });
    environment.write_spec("idp", &json!({"is_http": true, "oauth": {"keys": key_set}}));
    let hub = environment.start_http_hub();
    for (key, parameters, expected_status) in &cases {
        let client =
            hub.connect_client("/mcp", &provider.sign_jwt(key, json!({})), ProtocolGeneration::Modern);
        assert_eq!(client.post_request("tools/list", json!({})).status, *expected_status, "{parameters}");
    }
}

#[test]
fn unknown_key_id_returns_503_while_the_key_set_is_unavailable() {
    let environment = TestEnvironment::new(&[], "");
    let cached_key = SigningKey::new("cached");
    let new_key = SigningKey::new("new");
    let provider = OidcProvider::start_provider(&environment, &cached_key);
    let hub = environment.start_http_hub();
    let get_status = |key: &SigningKey, subject: &str| {
        let jwt = provider.sign_jwt(key, json!({"sub": subject}));
        hub.connect_client("/mcp", &jwt, ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}))
            .status
    };
    assert_eq!(get_status(&cached_key, "ada"), 200);
    assert_eq!(get_status(&new_key, "ada"), 401);

    environment.write_spec("idp", &json!({"is_http": true, "oauth": {"keys": null}}));
    assert_eq!(get_status(&new_key, "ada"), 503);
    assert_eq!(get_status(&cached_key, "bob"), 200);
    assert_eq!(get_status(&SigningKey::new("cached"), "eve"), 401);

    environment.write_spec("idp", &json!({"is_http": true, "oauth": {"keys": [new_key.to_public_jwk()]}}));
    assert_eq!(get_status(&new_key, "ada"), 200);
}

#[test]
fn serves_tls_and_reloads_a_renewed_certificate() {
    let client_environment = TestEnvironment::new(&[], "");
    let hub_environment = TestEnvironment::new(&[("s", json!({}))], "");
    assert_contains(
        hub_environment.run_failing_command("serve --listen 0.0.0.0:0"),
        "`tls_terminated_by_proxy: true`",
    );
    hub_environment.write_config(&[("s", json!({}))], "tls: {cert: ~/cert.pem, key: ~/key.pem}");
    assert_contains(hub_environment.run_failing_command("serve"), "cert.pem holds no usable certificate");
    let issue_certificate = |name: &str| {
        let certified_key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        hub_environment.write_file("key.pem", &certified_key.signing_key.serialize_pem());
        hub_environment.write_file("cert.pem", &certified_key.cert.pem());
        client_environment.write_file(name, &certified_key.cert.pem())
    };
    let first_ca = issue_certificate("first.pem");
    let token = hub_environment.create_token("t");
    let hub = hub_environment.start_http_hub();
    let url = format!("https://{}/mcp/s/s", hub.address.replace("127.0.0.1", "localhost"));
    let run_call = |ca_file: &std::path::Path| {
        let server = json!({"config": {"url": url, "ca_file": ca_file, "headers": {"X-API-Key": token}}});
        client_environment.write_config(&[("s", server)], "");
        client_environment.try_run_command("call s__echo").code
    };
    assert_eq!(run_call(&first_ca), 0);
    let second_ca = issue_certificate("second.pem");
    wait_until("the new certificate is served", || (run_call(&second_ca) == 0).then_some(()));
    assert_eq!(run_call(&first_ca), 1);
}

#[test]
fn audit_log_has_the_complete_reason_without_the_hint() {
    let environment = TestEnvironment::new(&[], "");
    let key = SigningKey::new("one");
    let provider = OidcProvider::start_provider(&environment, &key);
    let oidc = json!({"issuer": provider.issuer, "audience": "hub;v2", "profiles": {"dev": "all"}});
    environment.write_config(&[], &format!("oidc: {oidc}\nprofiles: {{all: {{}}}}"));
    let hub = environment.start_http_hub();
    let client = hub.connect_client("/mcp", &provider.sign_jwt(&key, json!({})), ProtocolGeneration::Modern);
    let response = client.post_request("tools/list", json!({})).read_response();

    let expected_reason = "this JWT is invalid: its audience is not hub;v2";
    assert_eq!(response.json["error"]["message"], format!("{expected_reason}; sign in again"));
    assert_eq!(environment.run_json_command("audit --denied")["entries"][0]["why"], expected_reason);
}
