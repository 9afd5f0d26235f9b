"""A ForEach opens its items as slots come free, counts its children, and ends after the last."""

from collections import Counter
from typing import Any

from callstep.definition.expressions import comparison_problem
from callstep.definition.kinds import loop_items
from callstep.definition.plan import PlannedStep, Selector, instance_name
from callstep.definition.references import SELECTED_INDEX, SELECTED_ITEM
from callstep.definition.types import ValueType
from callstep.engine import retry, triggers
from callstep.engine.kinds import Behaviour
from callstep.engine.records import Loop, StepRecord, StepStatus
from callstep.engine.resolver import Resolver, read_output
from callstep.engine.transaction import ITEMS_PER_PAGE, Transaction, items_key
from callstep.errors import InvalidInput
from callstep.phrases import counted, quoted, shortened


class _ForEach(Behaviour):
    def start(
        self, tx: Transaction, record: StepRecord, step: PlannedStep, resolver: Resolver
    ) -> None:
        if record.loop is None:  # A retry keeps the items.
            items = loop_items(resolver.resolve(step.arguments))
            for first in range(0, len(items), ITEMS_PER_PAGE):
                tx.keep(items_key(step.name, first), items[first : first + ITEMS_PER_PAGE])
            record.loop = Loop(len(items), valid_from=tx.execution.retries)
        record.status, record.waits_for, record.fetched = StepStatus.EXECUTING, None, None
        tx.note(record, "looping", f"{counted(record.loop.items, 'item')}.")
        tx.changed_loops[record.name] = record

    def fail_to_start(self, tx: Transaction, record: StepRecord, reason: str) -> None:
        record.outputs = _summary(Loop(0), StepStatus.FAILED)
        tx.settle(record, StepStatus.FAILED, reason)

    def on_timer(
        self, tx: Transaction, record: StepRecord, step: PlannedStep, watermark: int
    ) -> None:
        tx.changed_loops[record.name], record.due = record, None

    def stop(self, tx: Transaction, record: StepRecord, step: PlannedStep, grace: int) -> None:
        record.status = StepStatus.STOPPING
        tx.changed_loops[record.name] = tx.save(record)


BEHAVIOUR = _ForEach()


def open_item(tx: Transaction, record: StepRecord, step: PlannedStep, loop: Loop) -> bool:
    """Make the next item's first steps ready, if a slot is free for them.

    While `record.due` is set, the next items are left to the worker's timer, which waits until the
    worker keeps up with its replies.
    """
    if not (
        loop.slots.has_room(step.max_concurrency) and _has_items_to_open(tx, record, step, loop)
    ):
        tx.save(record).due = None
        return False
    if record.due is not None:
        return False
    index, loop.opened = loop.opened, loop.opened + 1
    tx.save(record)
    body = [tx.plan.steps[name] for name in step.body]
    if tx.execution.retries:
        _reopen_item(tx, body, loop, index)
    else:
        tx.assume_untouched(instance_name(name, index) for name in step.body)
        tx.ready.extend(instance_name(each.name, index) for each in body if not each.upstream)
    return True


def _reopen_item(tx: Transaction, body: list[PlannedStep], loop: Loop, index: int) -> None:
    """Reset the children that must run again, and count the others without rewriting them."""
    page = max(1, tx.page // len(body))
    ahead = range(index, min(loop.items, index - index % page + page))
    tx.load(instance_name(each.name, at) for at in ahead for each in body)
    resets, first = retry.plan_resets(tx, body, index, loop.valid_from)
    for work in resets:
        retry.reset(tx, work)
    again = {work.step for work in resets}
    for each in body:
        if (name := instance_name(each.name, index)) not in again:
            tx.steps_searched += 1
            count_child(tx, tx.step(name), each, index)
    tx.ready += first


def count_child(tx: Transaction, child: StepRecord, child_plan: PlannedStep, index: int) -> None:
    """Count a child that has settled, and offer its value to the selector."""
    assert child_plan.loop is not None
    record = tx.changed_loops[child_plan.loop] = tx.save(tx.step(child_plan.loop))
    loop, step = record.loop, tx.plan.steps[record.name]
    assert loop is not None
    loop.ended[child.status] = loop.ended.get(child.status, 0) + 1
    if child.status is StepStatus.FAILED:
        failure = f"Step '{child.name}' failed: {shortened(child.reason or '', 1024)}"
        if step.tolerated_failures and not child_plan.kind.halts:
            loop.item_failure = loop.item_failure or failure
        else:
            loop.failure = loop.failure or failure
    if step.tolerated_failures:
        _count_item(tx, step, loop, index, child.status)
    elif step.selector and step.selector.field.step == child_plan.name:
        _offer(tx, loop, step.selector, index)


def _count_item(
    tx: Transaction, step: PlannedStep, loop: Loop, index: int, status: StepStatus
) -> None:
    """Count an item once its last child has settled. One that failed cannot be selected."""
    ended = Counter({status.value: 1})
    if len(step.body) > 1:
        root = next(name for name in step.body if not tx.plan.steps[name].upstream)
        first = tx.save(tx.step(instance_name(root, index)))
        ended.update(first.item_ended or {})
        first.item_ended = dict(ended) if ended.total() < len(step.body) else None
        if first.item_ended:
            return
    if ended[StepStatus.FAILED]:
        loop.failed_items += 1
        return
    loop.blocked_items += bool(ended[StepStatus.BLOCKED])
    if step.selector:
        _offer(tx, loop, step.selector, index)


def _offer(tx: Transaction, loop: Loop, selector: Selector, index: int) -> None:
    child = tx.step(instance_name(selector.field.step, index))
    if child.status is StepStatus.SUCCEEDED:
        try:
            _consider(loop, selector, index, read_output(child, selector.field))
        except InvalidInput as error:
            loop.failure = loop.failure or f"Its selector failed. {error}"


def end_if_done(tx: Transaction, record: StepRecord, step: PlannedStep, loop: Loop) -> None:
    """Settle the ForEach if no child runs and no further item will be opened."""
    children = sum(loop.ended.values())
    if children < loop.opened * len(step.body) or _has_items_to_open(tx, record, step, loop):
        return
    status, reason = _ending(record, step, loop)
    record.outputs = outputs = _summary(loop, status)
    if loop.best:
        index = loop.best[0]
        outputs.update({SELECTED_INDEX: index, SELECTED_ITEM: tx.item(step.name, index)})
    tx.settle(record, status, reason)


def _ending(record: StepRecord, step: PlannedStep, loop: Loop) -> tuple[StepStatus, str | None]:
    if loop.failure:
        failed = loop.ended.get(StepStatus.FAILED, 0)
        others = f" ({failed - 1:,} more failed.)" if failed > 1 else ""
        return StepStatus.FAILED, loop.failure + others
    tally = (
        f"{loop.failed_items:,} of {counted(loop.items, 'item')} failed, "
        f"and it tolerates {step.tolerated_failures:,}"
    )
    if loop.failed_items > step.tolerated_failures:
        return StepStatus.FAILED, f"{tally}. {loop.item_failure}"
    if loop.failed_items and loop.failed_items == loop.items:
        return StepStatus.FAILED, f"Every item failed. {loop.item_failure}"
    blocked = loop.blocked_items if step.tolerated_failures else StepStatus.BLOCKED in loop.ended
    cut_short = loop.opened < loop.items or blocked or StepStatus.STOPPED in loop.ended
    if cut_short or record.status is StepStatus.STOPPING:
        return StepStatus.STOPPED, "It was stopped before all of its items were done."
    return StepStatus.SUCCEEDED, f"{tally}. {loop.item_failure}" if loop.failed_items else None


def _summary(loop: Loop, status: StepStatus) -> dict[str, Any]:
    """Give what later steps can read of a ForEach, however it ended."""
    succeeded, failed, stopped = (
        loop.ended.get(each, 0)
        for each in (StepStatus.SUCCEEDED, StepStatus.FAILED, StepStatus.STOPPED)
    )
    return {
        "Status": status.value,
        "InputItemCount": loop.items,
        "TotalStepCount": succeeded + failed + stopped,
        "SucceededStepCount": succeeded,
        "FailedStepCount": failed,
        "StoppedStepCount": stopped,
    }


def _has_items_to_open(tx: Transaction, record: StepRecord, step: PlannedStep, loop: Loop) -> bool:
    going_on = record.status is StepStatus.EXECUTING and not triggers.refusal_after_stop(tx, step)
    return going_on and loop.opened < loop.items


def _consider(loop: Loop, selector: Selector, index: int, value: Any) -> None:
    best_index, best = loop.best or (index, value)
    types = ValueType.of_value(value), ValueType.of_value(best)
    if problem := comparison_problem("MaxBy" if selector.highest else "MinBy", *types):
        raise InvalidInput(f"It {problem}: item {index} gave {quoted(value)}.")
    better = value > best if selector.highest else value < best
    if better or (value == best and index <= best_index):
        loop.best = (index, value)
