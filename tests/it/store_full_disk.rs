//! The store on a real file system that fills up. Each test runs itself again in a mount namespace of its own.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

const NAMESPACE_VARIABLE: &str = "MCPHUB_TEST_IN_NAMESPACE";

/// A 64 MB tmpfs that holds the state directory.
struct SmallDisk {
    mount_point: PathBuf,
}

impl SmallDisk {
    /// Fills the disk until `free_bytes` are left.
    fn fill_disk(&self, free_bytes: u64) {
        let mut filler =
            File::options().create(true).append(true).open(self.mount_point.join("filler")).unwrap();
        let error = io::copy(&mut io::repeat(1).take(1 << 30), &mut filler).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len() - free_bytes).unwrap();
    }

    fn remove_filler(&self) {
        std::fs::remove_file(self.mount_point.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        capture_output(Command::new("umount").arg("--lazy").arg(&self.mount_point));
    }
}

fn run_on_small_disk(config: &str, test: impl FnOnce(&TestEnvironment, &SmallDisk)) {
    if std::env::var_os(NAMESPACE_VARIABLE).is_none() {
        let test_name = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().unwrap());
        command
            .args([&test_name, "--exact", "--ignored"])
            .env(NAMESPACE_VARIABLE, "1")
            .env_remove("MCPHUB_TEST_POSTGRES");
        let output = command.output().unwrap();
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return assert_contains(report, "1 passed");
    }
    let environment = TestEnvironment::new(&[("s", build_large_catalog_spec(0))], config);
    let disk = SmallDisk { mount_point: environment.resolve_path(".local/share") };
    std::fs::create_dir_all(&disk.mount_point).unwrap();
    let mount = capture_output(
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(&disk.mount_point),
    );
    assert_eq!(mount.code, 0, "{}", mount.stderr);
    test(&environment, &disk);
}

#[test]
#[ignore = "needs user namespaces"]
fn hub_recovers_from_full_disk() {
    run_on_small_disk("", |environment, disk| {
        let token = environment.create_token("kept");
        let leaked_tokens =
            Vec::from_iter((0..12).map(|index| environment.create_token(&format!("leaked-{index}"))));
        let hub = environment.start_http_hub();
        let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
        client.call_tool("s__wait", json!({})).expect_text();
        let detached = json!({"tool": "s__wait", "arguments": {"say": "late", "gate": environment.resolve_path("gate")}, "detach": true});
        let detached_id = client.call_tool("call_tool", detached).expect_json()["callId"].clone();

        disk.fill_disk(0);
        environment.write_file("gate", "");
        environment.write_spec("s", &build_large_catalog_spec(1));
        client.announce_tool_change();
        wait_until("the new catalog is served", || {
            client.list_tool_names().contains(&"s__version_1".into()).then_some(())
        });
        assert_eq!(client.store_result(&generate_text("unstored", 100_000)), None);
        assert_contains(environment.run_failing_command("token create --name new"), "the disk is full");
        assert_contains(hub.get_readiness().1, "the disk is full");
        assert_contains(environment.run_command("status"), "the disk is full");
        assert_contains(environment.run_failing_command("doctor"), "the disk is full");
        environment.run_command("store export backup");
        // Whatever fills the disk also takes all of the reserve that the store releases.
        for (index, leaked_token) in leaked_tokens.iter().enumerate() {
            disk.fill_disk(0);
            environment.run_command(&format!("token revoke leaked-{index}"));
            assert!(!hub.accepts_token(leaked_token));
        }

        disk.remove_filler();
        wait_until("the hub is ready", || (hub.get_readiness().0 == 200).then_some(()));
        wait_until("the detached result is stored", || {
            (client.call_tool("poll_result", json!({"callId": detached_id})).expect_text() == "late")
                .then_some(())
        });
        wait_until("the catalog is saved", || {
            contains_text(&environment.get_state_directory().join("store"), "version_1").then_some(())
        });
        environment.create_token("new");
        assert_contains(environment.run_command("stats --tools"), "announce");
        drop(hub);
        assert_eq!(environment.run_json_command("token list")["tokens"].as_array().unwrap().len(), 2);
        assert_eq!(environment.run_command("audit").matches("token revoke").count(), leaked_tokens.len());
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn purge_and_expiry_free_a_full_disk() {
    run_on_small_disk("", |environment, disk| {
        let token = environment.create_token("reader");
        let hub = environment.start_http_hub();
        let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
        let is_text_stored = || contains_text(&environment.get_state_directory(), "confidential");
        let purge_results = || {
            environment.run_command("results purge");
            assert!(!is_text_stored());
        };
        let remove_results: [&dyn Fn(); 2] = [&purge_results, &|| {
            environment.write_config(&[("s", build_large_catalog_spec(0))], "spool: {ttl: 1s}");
        }];
        for (index, remove_results) in remove_results.iter().enumerate() {
            (0..20).for_each(|_| drop(client.store_result(&generate_text("confidential", 500_000)).unwrap()));
            disk.fill_disk(0);
            assert_eq!(hub.get_readiness().0, 503);
            remove_results();
            wait_until("the hub is ready", || (hub.get_readiness().0 == 200).then_some(()));
            // Results expire one by one, so the hub can be ready before the last of them is erased.
            wait_until("the text is erased", || (!is_text_stored()).then_some(()));
            environment.create_token(&format!("after-{index}"));
            disk.remove_filler();
        }
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn store_opens_on_full_disk() {
    run_on_small_disk("", |environment, disk| {
        environment.create_token("kept");
        environment.create_token("leaked");
        disk.fill_disk(0);
        environment.run_command("token revoke leaked");
        // Once the reserve is used up too, the store no longer opens.
        let error = wait_until("the reserve is used up", || {
            disk.fill_disk(0);
            Some(environment.try_run_command("token list")).filter(|output| output.code != 0)
        });
        assert_contains(&error.stderr, "the disk is full");
        assert!(!error.stderr.contains("damaged"));
        disk.remove_filler();
        // What an earlier version left behind when it ran out of space.
        std::fs::write(environment.get_state_directory().join("store/snap.00000000FFFFFFFF.generating"), "")
            .unwrap();
        assert_eq!(environment.run_json_command("token list")["tokens"].as_array().unwrap().len(), 1);
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn import_without_space_changes_nothing() {
    run_on_small_disk("", |environment, disk| {
        let source = TestEnvironment::new(&[("s", json!({}))], "");
        let mut agent = source.start_stdio_client("", ProtocolGeneration::Legacy);
        (0..3).for_each(|_| drop(agent.call_tool("s__big", json!({"bytes": 5_000_000})).expect_json()));
        let backup = source.resolve_path("backup").display().to_string();
        source.run_command(&format!("store export {backup}"));

        environment.create_token("existing");
        disk.fill_disk(2 << 20);
        let error = environment.run_failing_command(&format!("store import {backup} --replace"));
        assert_contains(&error, "nothing was changed");
        assert_contains(&error, "the disk is full");
        assert_contains(environment.run_command("token list"), "existing");
        assert!(!environment.get_state_directory().join("store/staging").exists());
        disk.remove_filler();
        environment.run_command(&format!("store import {backup} --replace"));
        assert_eq!(environment.run_json_command("results list")["results"].as_array().unwrap().len(), 3);
    });
}
