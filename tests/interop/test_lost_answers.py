"""A change whose answer is lost is made once, and the command reports what became of it."""

import copy
from contextlib import contextmanager

import pytest

from harness import admin, groups_admin
from harness.broker import fresh_topic_name
from harness.commands import command, failure, rows, succeed
from harness.errors import Error
from harness.meddler import Meddler
from harness.process import run, wait_for

pytestmark = pytest.mark.parametrize(
    "broker", ["kafka", pytest.param("sapwood", marks=pytest.mark.quick)], indirect=True
)


@contextmanager
def losing(broker, api, meanwhile=lambda: None):
    """Gives the broker behind a proxy, which hangs up in place of the first answer to `api`."""
    lost = []

    def lose(_, forward):
        response = forward()
        if lost:
            return response
        lost.append(response)
        meanwhile()
        raise ConnectionError

    def keep_to_proxy(_, forward):
        response = forward()
        for it in response["Coordinators"]:
            it["Port"] = meddler.port
        return response

    with Meddler(broker, FindCoordinator=keep_to_proxy, **{api: lose}) as meddler:
        proxied = copy.copy(broker)
        proxied.bootstrap = meddler.bootstrap
        yield proxied
    assert lost


def partitions(broker, topic):
    return dict(rows(broker, "topic list", "topic", "partitions")).get(topic)


def test_a_topic_is_created_grown_and_deleted(broker):
    topic = fresh_topic_name()
    for api, words, count in [
        ("CreateTopics", f"topic create {topic} --partitions 2", 2),
        ("CreatePartitions", f"topic alter {topic} --partitions 3", 3),
        ("DeleteTopics", f"topic delete {topic}", None),
    ]:
        with losing(broker, api) as proxied:
            assert topic in succeed(proxied, words)
        assert partitions(broker, topic) == count


def test_what_would_have_been_refused_is_still_refused(broker):
    topic = broker.create_topic(partitions=3)
    for api, words, error in [
        ("CreateTopics", f"topic create {topic}", "already exists"),
        ("CreatePartitions", f"topic alter {topic} --partitions 2", "INVALID_PARTITIONS"),
        ("DeleteTopics", f"topic delete {fresh_topic_name()}", "there is no topic"),
    ]:
        with losing(broker, api) as proxied:
            assert error in failure(proxied, words)
    assert partitions(broker, topic) == 3


def test_a_deletion_spares_the_topic_that_has_taken_the_name_since(broker):
    topic = broker.create_topic()

    def create_again():
        with broker.connect() as connection:
            wait_for("the deletion", lambda: topic not in groups_admin.topics(connection))
        broker.create_topic(name=topic, partitions=2)

    with losing(broker, "DeleteTopics", create_again) as proxied:
        succeed(proxied, f"topic delete {topic}")
    assert partitions(broker, topic) == 2
    with broker.connect() as connection:
        assert admin.delete_topics(connection, topic) == [Error.NONE]


@pytest.mark.parametrize("api", ["DeleteGroups", "OffsetDelete"])
def test_a_group_or_its_offsets_are_deleted(broker, api):
    topic = group = broker.create_topic()
    succeed(broker, f"group reset {group} --topic {topic} --to-earliest --execute")
    part = f"--topic {topic}" if api == "OffsetDelete" else ""
    with losing(broker, api) as proxied:
        assert "deleted" in succeed(proxied, f"group delete {group} {part}")


def test_a_user_is_deleted(broker):
    user = fresh_topic_name()
    run(
        command(broker, f"user add {user} --password-stdin --mechanism SCRAM-SHA-256"),
        b"a password\n",
    )
    with losing(broker, "AlterUserScramCredentials") as proxied:
        succeed(proxied, f"user delete {user}")
    assert (user,) not in rows(broker, "user list", "user")
