//! Parses arbitrary bytes as a frame. The parser must not panic, must accept the same JSON as serde_json,
//! and must preserve every member that it does not edit.

#![no_main]

use mcphub::protocol::{Frame, Json, MalformedMessage, Request, SyntaxError};
use mcphub::spool::ResultContent;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = input.to_vec().into();
    let parsed = Json::parse_bytes(input.to_vec());
    let is_valid_json =
        str::from_utf8(input).is_ok() && serde_json::from_slice::<serde::de::IgnoredAny>(input).is_ok();
    assert!(parsed.is_ok() == is_valid_json || parsed == Err(SyntaxError::TooDeep));
    Frame::split_batch(&bytes);
    MalformedMessage::from_oversized(&bytes);

    let encoded = match Frame::parse_frame(bytes) {
        Ok(Frame::Request(request)) => {
            // Policy must read the same name as the parser of the upstream server.
            if let Ok(params) = request.params.as_json().deserialize_as::<Value>() {
                assert_eq!(request.params.get_str("name").as_deref(), params["name"].as_str());
            }
            let renamed = request.params.with_member("name", &Json::from_value("other"));
            assert!(
                renamed
                    .iter_entries()
                    .filter(|(key, _)| key != "name")
                    .eq(request.params.iter_entries().filter(|(key, _)| key != "name"))
            );
            Request::encode_parts(request.id.as_bytes(), &request.method, &renamed)
        }
        Ok(Frame::Response(response)) => {
            if let Ok(content) =
                response.outcome.as_ref().map(|result| ResultContent::from_result(result, Some(8)))
            {
                assert_eq!(content.join_text().len(), content.text_bytes);
            }
            response.to_bytes()
        }
        Ok(Frame::Notification(notification)) => notification.to_bytes(),
        Err(malformed) => malformed.into_response().to_bytes(),
    };
    assert!(Frame::parse_frame(encoded).is_ok());
});
