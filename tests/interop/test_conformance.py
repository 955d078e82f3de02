"""Runs the official conformance suite against mcphub as a server and as a client."""

import json
import shlex
import sys

import pytest
import yaml

from harness import INTEROP_DIRECTORY, NODE_BIN, build_stdio_config

REQUIREMENTS_DIRECTORY = INTEROP_DIRECTORY / "node_modules/@modelcontextprotocol/conformance/requirements"
# Server scenarios that the suite runs but does not require yet, by protocol version. They must pass too.
UNSCORED_SCENARIOS = {
    "2025-11-25": ["server-session-lifecycle"],
    "2026-07-28": ["http-header-validation", "http-custom-header-server-validation"],
}
# The suite skips these checks for a 2026-07-28 client, which has no handshake and declares no capability on
# a request that it originates. Each is a substring of the check's description.
INAPPLICABLE_CHECKS = [
    "header on initialize request",
    "header on notifications/initialized",
    "capability if present",
]
# These checks send roots over HTTP, which mcphub does not forward to a local server (docs/access.md#roots).
ROOTS_CHECK_IDS = ["sep-2322-list-roots-incomplete", "sep-2322-multiple-inputs-incomplete"]


def read_required_scenarios(protocol_version, role):
    return yaml.safe_load((REQUIREMENTS_DIRECTORY / f"{protocol_version}.yaml").read_text())[role]


def is_expected_skip(check):
    is_inapplicable = any(phrase in check["description"] for phrase in INAPPLICABLE_CHECKS)
    return check["status"] == "SKIPPED" and is_inapplicable


def assert_check_results(completed, report_directory, scenarios, expected_failures=()):
    """Asserts that exactly the checks with an id in `expected_failures` failed in `scenarios`.

    It reads the reports, since the exit status in `completed` ignores warnings and skipped checks.
    """
    failed_checks = []
    for scenario in scenarios:
        [report_path] = report_directory.glob(f"{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json")
        checks = json.loads(report_path.read_text())
        assert checks, f"{scenario} has no checks in {report_path}"
        failed_checks += [
            check
            for check in checks
            if check["status"] not in ("SUCCESS", "INFO") and not is_expected_skip(check)
        ]
    failed_ids = sorted(check["id"] for check in failed_checks)
    assert failed_ids == sorted(expected_failures), json.dumps(failed_checks, indent=2)
    assert completed.returncode == (1 if expected_failures else 0), completed.stdout


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("protocol_version", "scenario_count", "protocol", "transport", "expected_failures"),
    [
        ("2025-11-25", 30, "auto", "stdio", []),
        ("2025-11-25", 30, "legacy", "stdio", []),
        ("2026-07-28", 37, "auto", "http", []),
        ("2026-07-28", 37, "auto", "stdio", ROOTS_CHECK_IDS),
    ],
)
def test_required_server_scenarios_pass(
    sandbox, protocol_version, scenario_count, protocol, transport, expected_failures
):
    argv = ["node", INTEROP_DIRECTORY / "servers/conformance.js"]
    if transport == "http":
        server = {"url": sandbox.start_server(*argv, "http", ready_pattern=r"listening on (\S+/mcp)")[1]}
    else:
        server = build_stdio_config(*argv)
    sandbox.write_config(require_mcp_auth=False, servers={"subject": server | {"protocol": protocol}})
    url, report_directory = f"{sandbox.start_http_hub()}/s/subject", sandbox.home / "reports"

    options = ["--url", url, "--requirements", protocol_version, "-o", report_directory]
    completed = sandbox.run_command(NODE_BIN / "conformance", "server", *options)

    required_scenarios = read_required_scenarios(protocol_version, "server")
    assert len(required_scenarios) == scenario_count
    scenarios = [f"server-{name}" for name in required_scenarios + UNSCORED_SCENARIOS[protocol_version]]
    assert_check_results(completed, report_directory, scenarios, expected_failures)


@pytest.mark.parametrize(
    ("protocol_version", "scenario"),
    [
        (protocol_version, scenario)
        for protocol_version in UNSCORED_SCENARIOS
        for scenario in [
            *read_required_scenarios(protocol_version, "client"),
            "auth/client-credentials-basic",
        ]
    ],
)
def test_client_scenario_passes(sandbox, protocol_version, scenario):
    driver_command = shlex.join([sys.executable, str(INTEROP_DIRECTORY / "clients/conformance.py")])
    report_directory = sandbox.home / "reports"
    options = ["--scenario", scenario, "--spec-version", protocol_version, "--force", "-o", report_directory]
    completed = sandbox.run_command(NODE_BIN / "conformance", "client", "--command", driver_command, *options)
    print(*(log_path.read_text() for log_path in report_directory.rglob("stderr.txt")))
    assert_check_results(completed, report_directory, [scenario])
