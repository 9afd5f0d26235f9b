import attrs
import pytest

from callstep.handlers.reply_sender import send_replies
from callstep.messages import Reply, ReplyStatus, unpack_replies
from tests.handlers.playing import request


def send(player, sizes, group):
    asked = [
        attrs.evolve(request(), reply_queue_url=player.reply_url, reply_group=group) for _ in sizes
    ]
    replies = [
        Reply(it.token, ReplyStatus.SUCCEEDED, outputs={"text": "\n" + "x" * size})
        for it, size in zip(asked, sizes, strict=True)
    ]
    assert send_replies([*zip(asked, replies, strict=True)]) == [None] * len(sizes)
    got = player.sqs.receive_message(QueueUrl=player.reply_url, MaxNumberOfMessages=10)["Messages"]
    packs = [[*map(Reply.parse, unpack_replies(message["Body"]))] for message in got]
    assert {it.body() for pack in packs for it in pack} == {it.body() for it in replies}
    return sorted(map(len, packs))


@pytest.mark.parametrize(("group", "packs"), [("store", [5]), (None, [1] * 5)])
def test_replies_share_a_message_only_if_their_requests_allow_it(player, group, packs):
    assert send(player, [1] * 5, group) == packs


def test_a_pack_stays_within_what_sqs_bills_as_one_call(player):
    assert send(player, [25_000] * 3 + [100_000, 1, 1], "store") == [1, 1, 2, 2]


def test_replies_go_alone_to_a_queue_that_refuses_their_pack(player):
    limit = {"MaximumMessageSize": "1024"}
    player.sqs.set_queue_attributes(QueueUrl=player.reply_url, Attributes=limit)
    assert send(player, [600] * 3, "store") == [1] * 3
