"""The suite's options, and the brokers that its tests share."""

from collections.abc import Generator, Iterator

import pytest

pytest.register_assert_rewrite("harness")

from harness.broker import Broker  # noqa: E402
from harness.kafka import Kafka  # noqa: E402
from harness.sapwood import Sapwood  # noqa: E402

QUICK_TIMEOUT_SECONDS = 90
FULL_TIMEOUT_SECONDS = 600


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true", help="run only the cases marked quick")
    parser.addoption(
        "--stand-in",
        action="store_true",
        help="put Kafka in sapwood's place, to check the tests themselves",
    )


def _is_kafkas_turn(item: pytest.Item) -> bool:
    """With --stand-in, such a case would only repeat sapwood's."""
    return hasattr(item, "callspec") and item.callspec.params.get("broker") == "kafka"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    quick, stand_in = config.getoption("quick"), config.getoption("stand_in")

    def wanted(item: pytest.Item) -> bool:
        if stand_in and (item.get_closest_marker("sapwood_only") or _is_kafkas_turn(item)):
            return False
        return not quick or item.get_closest_marker("quick") is not None

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    for item in items:
        if not item.get_closest_marker("timeout"):
            item.add_marker(
                pytest.mark.timeout(QUICK_TIMEOUT_SECONDS if quick else FULL_TIMEOUT_SECONDS)
            )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds the end of each broker's log to a failure's report."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {}).values()
        for broker in {fixture for fixture in fixtures if isinstance(fixture, Broker)}:
            report.sections.append((f"log of {broker.home}", broker.log()[-2000:]))
    return report


@pytest.fixture(scope="session")
def sapwood_type(pytestconfig: pytest.Config) -> type[Broker]:
    """For a test that starts and stops a broker of its own."""
    return Kafka if pytestconfig.getoption("stand_in") else Sapwood


@pytest.fixture(scope="session")
def sapwood(
    sapwood_type: type[Broker], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Broker]:
    with sapwood_type(tmp_path_factory.mktemp("sapwood")) as broker:
        yield broker
        broker.stop()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    # Kafka would otherwise take up to ten seconds more to notice a transaction's timeout.
    settings = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 500}
    with Kafka(tmp_path_factory.mktemp("kafka"), settings) as broker:
        yield broker


@pytest.fixture(params=["kafka", "sapwood"])
def broker(request: pytest.FixtureRequest) -> Broker:
    """Each in turn, so that real Kafka vouches for what the test expects of sapwood."""
    broker: Broker = request.getfixturevalue(request.param)
    return broker
