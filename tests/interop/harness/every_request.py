"""A request of each API, about things that some users have rights on and things that none has.

Topics, groups and transactional ids whose names start with `open` are of the first kind. No request
waits, and none changes what a later one finds, but for the topics with `new` or `doomed` in their
names.
"""

from collections.abc import Mapping

from harness.batches import encode_batch
from harness.records import Record
from harness.schemas import Message
from harness.security import ANY_ACL, Acl, Kind, Operation

TOPICS = ("open", "hidden", "open-missing", "hidden-missing")
OWNERS = ("open", "hidden")


def every_request(ids: Mapping[str, bytes]) -> dict[str, list[Message]]:
    """`ids` has those of the topics that exist."""

    def topics(name: str, field: str, *partitions: object, by_id: bool = False) -> list[Message]:
        def id_of(topic: str) -> Message:
            return {"TopicId": ids.get(topic, topic.encode().ljust(16))} if by_id else {}

        return [{name: it, field: list(partitions), **id_of(it)} for it in TOPICS]

    def each(field: str, **fields: object) -> list[Message]:
        return [{field: it, **fields} for it in OWNERS]

    first, indexes = {"PartitionIndex": 0}, topics("Name", "PartitionIndexes", 0)
    offsets = topics("Name", "Partitions", first)
    kinds = [(2, it) for it in TOPICS] + [(4, "1")] + [(32, it) for it in OWNERS]
    resources = [{"ResourceType": kind, "ResourceName": name} for kind, name in kinds]
    batch = {"Index": 0, "Records": encode_batch([Record(None, b"v")])}
    doomed = ["open-doomed", "hidden-doomed", "open-missing", "hidden-missing"]
    owners, asked = list(OWNERS), {"IncludeAuthorizedOperations": True}
    pairs = [
        {"TransactionalId": one, "GroupId": other, "ProducerId": 10**9}
        for one in OWNERS
        for other in OWNERS
    ]
    elsewhere = Acl("other", Operation.READ, Kind.TOPIC, "elsewhere").creation()
    quota = {
        "Entity": [{"EntityType": "user", "EntityName": "other"}],
        "Ops": [{"Key": "producer_byte_rate", "Value": 1e6}],
    }
    operations = {f"Include{it}AuthorizedOperations": True for it in ("Cluster", "Topic")}
    return {
        "Produce": [
            {
                "TransactionalId": None,
                "Acks": -1,
                "TimeoutMs": 9000,
                "TopicData": topics("Name", "PartitionData", batch, by_id=True),
            }
        ],
        "Fetch": [{"Topics": topics("Topic", "Partitions", {"PartitionMaxBytes": 1}, by_id=True)}],
        "ListOffsets": [
            {"ReplicaId": -1, "Topics": topics("Name", "Partitions", {"Timestamp": -1})}
        ],
        "Metadata": [
            {
                "Topics": [{"Name": it} for it in TOPICS[:2]],
                "AllowAutoTopicCreation": False,
                **operations,
            },
            {"Topics": [{"Name": it} for it in ("hidden-new", "open-new")]},
            {"Topics": None},
            {"Topics": []},
        ],
        "OffsetCommit": each("GroupId", Topics=topics("Name", "Partitions", first, by_id=True)),
        "OffsetFetch": [
            {"GroupId": it, "Topics": named, "Groups": each("GroupId", Topics=with_ids)}
            for it in OWNERS
            for named, with_ids in (
                (indexes, topics("Name", "PartitionIndexes", 0, by_id=True)),
                (None, None),
            )
        ],
        "FindCoordinator": [
            it | {"KeyType": kind} for kind in (0, 1) for it in each("Key", CoordinatorKeys=owners)
        ],
        "JoinGroup": each("GroupId", SessionTimeoutMs=1),
        "Heartbeat": each("GroupId", MemberId="nobody"),
        "LeaveGroup": each("GroupId", MemberId="nobody"),
        "SyncGroup": each("GroupId", MemberId="nobody", ProtocolType="a", ProtocolName="b"),
        "DescribeGroups": [{"Groups": owners, **asked}],
        "ListGroups": [{}],
        "CreateTopics": [
            {
                "Topics": [
                    {"Name": it, "NumPartitions": 1, "ReplicationFactor": 1} for it in TOPICS
                ],
                "validateOnly": True,
                "timeoutMs": 9000,
            }
        ],
        "DeleteTopics": [
            {"TopicNames": doomed, "Topics": [{"Name": it} for it in doomed], "TimeoutMs": 9000}
        ],
        "DeleteRecords": [{"Topics": offsets}],
        "InitProducerId": [*each("TransactionalId"), {"TransactionalId": None}],
        "OffsetForLeaderEpoch": [{"Topics": topics("Topic", "Partitions", {})}],
        "AddPartitionsToTxn": each(
            "V3AndBelowTransactionalId",
            V3AndBelowProducerId=10**9,
            V3AndBelowTopics=topics("Name", "Partitions", 0),
            Transactions=each(
                "TransactionalId", ProducerId=10**9, Topics=topics("Name", "Partitions", 0)
            ),
        ),
        "AddOffsetsToTxn": pairs,
        "EndTxn": each("TransactionalId", ProducerId=10**9),
        "WriteTxnMarkers": [{"Markers": [{"ProducerId": 10**9, "Topics": indexes[2:]}]}],
        "TxnOffsetCommit": [it | {"Topics": offsets} for it in pairs],
        "DescribeAcls": [ANY_ACL | {"ResourceNameFilter": "nothing"}],
        "CreateAcls": [{"Creations": [elsewhere]}],
        "DeleteAcls": [{"Filters": [ANY_ACL | {"ResourceNameFilter": "nothing"}]}],
        "DescribeConfigs": [
            {"Resources": [it | {"ConfigurationKeys": ["flush.ms"]} for it in resources]}
        ],
        "AlterConfigs": [{"Resources": resources, "ValidateOnly": True}],
        "AlterReplicaLogDirs": [
            {"Dirs": [{"Path": "/nowhere", "Topics": topics("Name", "Partitions", 0)}]}
        ],
        "DescribeLogDirs": [{"Topics": topics("Topic", "Partitions", 0)[:2]}],
        "CreatePartitions": [
            {
                "Topics": [{"Name": it, "Count": 2, "Assignments": None} for it in TOPICS],
                "ValidateOnly": True,
                "TimeoutMs": 9000,
            }
        ],
        "DeleteGroups": [{"GroupsNames": list(TOPICS[2:])}],
        "ElectLeaders": [{"TopicPartitions": topics("Topic", "Partitions", 0)}],
        "IncrementalAlterConfigs": [{"Resources": resources, "ValidateOnly": True}],
        "AlterPartitionReassignments": [{"Topics": offsets}],
        "ListPartitionReassignments": [{}],
        "OffsetDelete": each("GroupId", Topics=topics("Name", "Partitions", {"PartitionIndex": 1})),
        "DescribeClientQuotas": [{}],
        "AlterClientQuotas": [{"Entries": [quota], "ValidateOnly": True}],
        "DescribeUserScramCredentials": [{}],
        "AlterUserScramCredentials": [{"Deletions": [{"Name": "other", "Mechanism": 1}]}],
        "DescribeQuorum": [
            {"Topics": [{"TopicName": "__cluster_metadata", "Partitions": [first]}]}
        ],
        "DescribeCluster": [{"IncludeClusterAuthorizedOperations": True}],
        "DescribeProducers": [{"Topics": indexes}],
        "DescribeTransactions": [{"TransactionalIds": owners}],
        "ListTransactions": [{}],
        "ConsumerGroupHeartbeat": [
            it
            for named in (["open"], owners)
            for it in each("GroupId", MemberId="nobody", MemberEpoch=5, SubscribedTopicNames=named)
        ],
        "ConsumerGroupDescribe": [{"GroupIds": owners, **asked}],
        "ListConfigResources": [{"ResourceTypes": [2]}],
        "DescribeTopicPartitions": [{"Topics": [{"Name": it} for it in TOPICS]}, {}],
    }
