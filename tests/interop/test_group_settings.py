"""A group's own settings are described, checked and obeyed as in Kafka.

Kafka has more of them, mostly for share and streams groups. Those are not compared.
"""

import time

import pytest

from harness import admin, groups_admin
from harness.admin import APPEND, DELETE, SET, SUBTRACT, Setting, Source
from harness.errors import Error
from harness.groups_consumer import PAUSE
from harness.groups_fixtures import HEARTBEAT_MS, MIN_HEARTBEAT_MS, MIN_SESSION_MS, ON_GROUP_BROKERS
from harness.groups_members import Consumer, Group, partitions, settle
from harness.process import wait_for
from harness.tools import refusal, tool

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = ON_GROUP_BROKERS

SESSION, HEARTBEAT = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
MAX_SESSION_MS, MAX_HEARTBEAT_MS = 60_000, 15_000
INT = 3
INHERITED = {
    SESSION: [(f"group.{SESSION}", "45000", Source.DEFAULT)],
    HEARTBEAT: [
        (f"group.{HEARTBEAT}", str(HEARTBEAT_MS), Source.STATIC),
        (f"group.{HEARTBEAT}", "5000", Source.DEFAULT),
    ],
}
BAD_EDITS = {
    "short-session": (
        [(SET, SESSION, MIN_SESSION_MS - 1), (SET, HEARTBEAT, MIN_HEARTBEAT_MS)],
        Error.INVALID_CONFIG,
    ),
    "long-session": ([(SET, SESSION, MAX_SESSION_MS + 1)], Error.INVALID_CONFIG),
    "short-heartbeat": ([(SET, HEARTBEAT, MIN_HEARTBEAT_MS - 1)], Error.INVALID_CONFIG),
    "long-heartbeat": ([(SET, HEARTBEAT, MAX_HEARTBEAT_MS + 1)], Error.INVALID_CONFIG),
    "session-of-one-heartbeat": (
        [(SET, SESSION, 1000), (SET, HEARTBEAT, 1000)],
        Error.INVALID_CONFIG,
    ),
    "session-of-the-brokers-heartbeat": ([(SET, SESSION, HEARTBEAT_MS)], Error.INVALID_CONFIG),
    "not-a-number": ([(SET, SESSION, "soon")], Error.INVALID_CONFIG),
    "unknown": ([(SET, SESSION, 1000), (SET, "no.such.setting", 1)], Error.INVALID_CONFIG),
    "a-topics": ([(SET, "retention.ms", 1)], Error.INVALID_CONFIG),
    "append": ([(APPEND, SESSION, 1000)], Error.INVALID_CONFIG),
    "subtract": ([(SUBTRACT, SESSION, 1000)], Error.INVALID_CONFIG),
    "null": ([(SET, SESSION, None)], Error.INVALID_REQUEST),
    "twice": ([(SET, SESSION, 1000), (DELETE, SESSION, None)], Error.INVALID_REQUEST),
}


def described(group):
    error, settings = admin.describe_configs(group.connection, (admin.GROUP, group.name))
    assert error == Error.NONE
    return {name: settings[name] for name in (SESSION, HEARTBEAT)}


def edit(group, *edits, **options):
    return admin.edit_configs(group.connection, (admin.GROUP, group.name), *edits, **options).error


def await_own_settings(group, expected):
    """Kafka answers a change before its broker has applied it."""

    def own():
        return {k: int(it.value) for k, it in described(group).items() if it.source == Source.GROUP}

    wait_for(f"{group.name} to have {expected}", lambda: own() == expected)


def configure(group, settings):
    assert edit(group, *((SET, *setting) for setting in settings.items())) == Error.NONE
    await_own_settings(group, settings)


@pytest.mark.quick
def test_a_setting_is_the_brokers_until_the_group_has_its_own(group):
    def setting(synonyms):
        _, value, source = synonyms[0]
        return Setting(value, source, synonyms, read_only=False, type=INT)

    assert described(group) == {name: setting(it) for name, it in INHERITED.items()}
    assert edit(group, (SET, SESSION, " 02000"), (SET, HEARTBEAT, 100)) == Error.NONE
    await_own_settings(group, {SESSION: 2000, HEARTBEAT: 100})
    assert described(group) == {
        SESSION: setting([(SESSION, "2000", Source.GROUP), *INHERITED[SESSION]]),
        HEARTBEAT: setting([(HEARTBEAT, "100", Source.GROUP), *INHERITED[HEARTBEAT]]),
    }


@pytest.mark.quick
@pytest.mark.parametrize(("edits", "error"), BAD_EDITS.values(), ids=BAD_EDITS)
def test_a_bad_edit_changes_nothing(group, edits, error):
    assert edit(group, *edits) == error
    configure(group, {HEARTBEAT: 100})


@pytest.mark.quick
def test_the_bounds_are_inclusive(group):
    configure(group, {SESSION: MIN_SESSION_MS, HEARTBEAT: MIN_HEARTBEAT_MS})
    configure(group, {SESSION: MAX_SESSION_MS, HEARTBEAT: MAX_HEARTBEAT_MS})


@pytest.mark.quick
def test_an_edit_is_checked_together_with_what_it_leaves(group):
    configure(group, {SESSION: HEARTBEAT_MS, HEARTBEAT: 100})
    assert edit(group, (SET, HEARTBEAT, HEARTBEAT_MS)) == Error.INVALID_CONFIG
    assert edit(group, (DELETE, HEARTBEAT, None)) == Error.INVALID_CONFIG


@pytest.mark.quick
def test_settings_are_validated_replaced_and_deleted(group):
    def replace(settings):
        return admin.replace_configs(group.connection, (admin.GROUP, group.name), settings).error

    assert edit(group, (SET, HEARTBEAT, 100), validate_only=True) == Error.NONE
    configure(group, {SESSION: 2000})
    assert replace({HEARTBEAT: 1}) == Error.INVALID_CONFIG
    assert replace({HEARTBEAT: None}) == Error.INVALID_REQUEST
    assert replace({HEARTBEAT: 200}) == Error.NONE
    await_own_settings(group, {HEARTBEAT: 200})
    assert edit(group, (DELETE, HEARTBEAT, None), (DELETE, "no.such.setting", None)) == Error.NONE
    await_own_settings(group, {})


@pytest.mark.quick
def test_any_name_but_the_empty_one_can_have_settings(group):
    nameless = admin.GROUP, ""
    assert admin.describe_configs(group.connection, nameless) == (Error.INVALID_REQUEST, {})
    for outcome in [
        admin.edit_configs(group.connection, nameless, (SET, SESSION, 2000)),
        admin.replace_configs(group.connection, nameless, {SESSION: 2000}),
    ]:
        assert outcome.error == Error.INVALID_REQUEST
    group.name += " é/../=\n"
    configure(group, {SESSION: 2000})


@pytest.mark.quick
def test_settings_neither_make_a_group_nor_go_with_it(broker, group):
    def is_a_resource():
        return group.name in groups_admin.config_resources(group.connection, admin.GROUP)

    configure(group, {SESSION: 2000})
    assert is_a_resource()
    assert group.listed() is None
    partition = broker.create_topic(), 0
    assert group.commit(group.outsider, partition) == Error.NONE
    assert groups_admin.delete(group.connection, group.name) == {group.name: Error.NONE}
    assert described(group)[SESSION].value == "2000"

    assert group.commit(group.outsider, partition) == Error.NONE
    assert edit(group, (DELETE, SESSION, None)) == Error.NONE
    wait_for("the resource to go", lambda: not is_a_resource())


@pytest.mark.quick
def test_a_live_member_is_told_its_groups_heartbeat_interval(broker, group):
    with Group(broker) as other:
        consumer, bystander = (Consumer(it, ["absent"]).join() for it in (group, other))
        settle([], consumer)
        settle([], bystander)
        configure(group, {HEARTBEAT: 1234})
        wait_for("the new interval", lambda: consumer.confirm().interval_ms == 1234)
        assert bystander.confirm().interval_ms == HEARTBEAT_MS
    assert edit(group, (DELETE, HEARTBEAT, None)) == Error.NONE
    wait_for("the old interval", lambda: consumer.confirm().interval_ms == HEARTBEAT_MS)


@pytest.mark.quick
@pytest.mark.parametrize("paused", [False, True], ids=["silent", "paused"])
def test_an_absent_member_is_evicted_after_its_groups_session(broker, group, paused):
    topic, session_ms = broker.create_topic(partitions=2), 1500
    absent, other = Consumer(group, [topic], instance="static"), Consumer(group, [topic])
    settle(partitions(topic, 2), absent.join(), other.join())
    configure(group, {SESSION: session_ms, HEARTBEAT: 100})
    wait_for("the settings to apply", lambda: other.confirm().interval_ms == 100)
    start = time.monotonic()
    absent.confirm()
    if paused:
        assert absent.heartbeat(epoch=PAUSE).error == Error.NONE
    other.await_partitions(2)
    # The upper bound tells the group's session from the broker's 45 seconds.
    assert 0.99 * session_ms / 1000 <= time.monotonic() - start < 30
    assert absent.heartbeat().error == Error.UNKNOWN_MEMBER_ID


def test_the_configs_tool_alters_and_describes_a_group(broker, group):
    entity = f"--entity-type groups --entity-name {group.name}"

    def configs(arguments):
        return tool("kafka-configs", broker.bootstrap, arguments)

    configs(f"{entity} --alter --add-config {SESSION}=2000")
    await_own_settings(group, {SESSION: 2000})
    own = (
        f"Dynamic configs for group {group.name} are:\n"
        f"  {SESSION}=2000 sensitive=false synonyms="
        f"{{DYNAMIC_GROUP_CONFIG:{SESSION}=2000, DEFAULT_CONFIG:group.{SESSION}=45000}}\n"
    )
    assert configs(f"{entity} --describe") == own
    assert own in configs("--entity-type groups --describe")
    assert f"  {HEARTBEAT}={HEARTBEAT_MS} " in configs(f"{entity} --describe --all")

    too_short = f"{entity} --alter --add-config {HEARTBEAT}=1"
    assert "InvalidConfigurationException" in refusal("kafka-configs", broker.bootstrap, too_short)
    configs(f"{entity} --alter --delete-config {SESSION}")
    await_own_settings(group, {})
