//! Record versions, and the stores that released versions wrote.

use std::process::Command;

use mcphub::store::migrations::convert_record;
use mcphub::store::{ALL_KEYS, TableSchema, tables};

use crate::store::{assert_contains_release_data, open_store_directly, restore_release};
use crate::support::*;

const RELEASE_DUMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/0.1.0-postgres.sql");

#[derive(Debug, PartialEq, bincode::Encode, bincode::Decode)]
struct TimerV1 {
    seconds: u8,
}

#[derive(Debug, PartialEq, bincode::Encode, bincode::Decode)]
struct TimerV2 {
    millis: u64,
}

#[derive(Debug, PartialEq, bincode::Encode, bincode::Decode)]
struct TimerV3 {
    label: String,
    millis: u64,
}

impl From<TimerV1> for TimerV2 {
    fn from(timer: TimerV1) -> Self {
        Self { millis: u64::from(timer.seconds) * 1000 }
    }
}

impl From<TimerV2> for TimerV3 {
    fn from(timer: TimerV2) -> Self {
        Self { label: "unnamed".into(), millis: timer.millis }
    }
}

const TIMERS_V1: TableSchema = TableSchema::new("timers", 1, &[]);
const TIMERS_V2: TableSchema = TableSchema::new("timers", 2, &[convert_record::<TimerV1, TimerV2>]);
const TIMERS_V3: TableSchema =
    TableSchema::new("timers", 3, &[convert_record::<TimerV1, TimerV2>, convert_record::<TimerV2, TimerV3>]);

/// Writes a record to the table `name`, as a later mcphub would that has raised its version to 2.
fn write_newer_record(environment: &TestEnvironment, name: &'static str) {
    let schema = TableSchema::new(name, 2, &[convert_record::<TimerV1, TimerV2>]);
    open_store_directly(environment).open_table(schema).put_record("key", &TimerV2 { millis: 1 }).unwrap();
}

#[test]
fn older_records_are_upgraded_when_read() {
    let environment = TestEnvironment::new(&[], "");
    let store = open_store_directly(&environment);
    let table = store.open_table(TIMERS_V3);
    store.open_table(TIMERS_V1).put_record("first", &TimerV1 { seconds: 1 }).unwrap();
    store.open_table(TIMERS_V2).put_record("second", &TimerV2 { millis: 2 }).unwrap();
    table.put_record("third", &TimerV3 { label: "current".into(), millis: 3 }).unwrap();

    let expected = [("unnamed", 1000), ("unnamed", 2), ("current", 3)]
        .map(|(label, millis)| TimerV3 { label: label.into(), millis });
    assert_eq!(["first", "second", "third"].map(|key| table.get_record(key).unwrap().unwrap()), expected);
    assert_eq!(Vec::from_iter(table.scan_range(ALL_KEYS).map(|entry| entry.unwrap().1)), expected);
    let borrowed =
        table.scan_encoded(ALL_KEYS).map(|entry| entry.unwrap().1.decode_borrowed::<TimerV3>().unwrap());
    assert_eq!(Vec::from_iter(borrowed), expected);
}

#[test]
fn newer_record_is_refused_and_named() {
    let environment = TestEnvironment::new(&[], "");
    write_newer_record(&environment, tables::TOKENS.name);
    assert_contains(
        environment.run_failing_command("token list"),
        "a record of version 2 to the table `tokens`, and this one reads up to version 1; upgrade mcphub",
    );
}

#[test]
fn newer_record_affects_only_its_table_and_is_not_imported() {
    let (source, target) = (TestEnvironment::new(&[], ""), TestEnvironment::new(&[], ""));
    write_newer_record(&source, tables::RECENT_CALLS.name);
    assert_contains(source.run_failing_command("stats --recent 1"), "version 2 to the table `recent_calls`");
    source.create_token("exported");
    source.run_command("store export backup");

    target.create_token("original");
    let error = target
        .run_failing_command(&format!("store import {} --replace", source.resolve_path("backup").display()));
    assert_contains(&error, "nothing was changed");
    assert_contains(&error, "version 2 to the table `recent_calls`");
    assert_eq!(target.run_json_command("token list")["tokens"][0]["name"], "original");
}

#[test]
fn released_sled_store_opens_completely() {
    let environment = TestEnvironment::new(&[], "").with_sled_store();
    restore_release(&environment);
    assert_contains_release_data(&environment);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn released_postgres_store_opens_completely() {
    let database = TestDatabase::new();
    let psql = capture_output(Command::new("psql").args([
        &database.url,
        "-Xq",
        "-vON_ERROR_STOP=1",
        "-f",
        RELEASE_DUMP,
    ]));
    assert_eq!(psql.code, 0, "{}", psql.stderr);
    let mut environment = TestEnvironment::new(&[], "");
    environment.store_url = Some(database.url.clone());
    assert_contains_release_data(&environment);
}
