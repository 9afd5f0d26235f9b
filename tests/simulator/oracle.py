"""Judges each commit against the one before it, by the graph's model and with no engine code."""

import json
from collections import defaultdict

import attrs

from callstep.store import keys
from tests.simulator.graphs import NoneRan, NoObject
from tests.simulator.ledger import RECOVERY, TIMEOUT_RECOVERY, Attempt
from tests.simulator.limits import LimitChecks, ScheduleChecks, is_queued
from tests.simulator.views import RAN, SETTLED, View, has_open_attempt, times_out_at

SCHEDULED_PARAMETER = 3
_CLEAN_UP = {"Stopped", "Any", "Always"}


@attrs.frozen
class Intent:
    """What the client that commits has been asked to do."""

    verb: str
    call: str | None = None  # the same whenever one call is repeated
    parameter: int | None = None


class Oracle:
    def __init__(self, world, graph, ledger):
        self._world, self._graph, self._ledger = world, graph, ledger
        self._require = world.require
        self.views = {}
        self._limits = LimitChecks(world, graph, ledger)
        self._schedule = ScheduleChecks(world, ledger)
        self.damaged = set()  # ids of executions
        self._rows = defaultdict(dict)  # all that was put, by table
        self._staged = defaultdict(list)  # fields of steps that were put ahead of their head
        self._served = set()  # calls
        self._started_by = {}
        self._must_stop = set()  # tokens
        self._successes = []  # (step, arguments, outputs), which the cache may give again

    def committed(self, write, who, intent):
        ledger = self._ledger
        for table, field in write.drop:
            if field == keys.HEAD:
                self._deleted(table.removeprefix(keys.execution("")), who)
            elif table.startswith(keys.parked("")):
                ledger.unparked(f"{table} {field}")
        for table in write.erase:
            self._rows.pop(table, None)
            self._staged.pop(table, None)
        head = None
        for table, field, text in write.put:
            self._rows[table][field] = text
            if table == keys.DEAD_LETTERS:
                ledger.dead_letters.add(field)
            elif table.startswith(keys.parked("")):
                ledger.owe("is still parked", row := f"{table} {field}", self._world.now)
                if reply := json.loads(text).get("reply"):
                    ledger.parked[row] = reply
            elif table.startswith(keys.execution("")):
                if field == keys.HEAD:
                    head = json.loads(text)
                elif field.startswith(keys.STEP):
                    self._staged[table].append(field)
        if head:
            written = self._staged.pop(keys.execution(id := head["id"]), [])
            steps = {field.removeprefix(keys.STEP): self._whole(id, field) for field in written}
            self._execution_committed(head, steps, who, intent)
            self._limits.check(self.views)
        self._schedule.committed(write)

    def _whole(self, id, field):
        """A step's record, with what the store keeps apart from it."""
        rows, values = self._rows[keys.execution(id)], self._rows[keys.values(id)]
        record = json.loads(rows[field])
        for page in reversed(range(record.get("archive_pages", 0))):
            attempts, _ = json.loads(rows[f"{keys.ARCHIVE}{record['name']}:{page}"])
            if attempts:
                record["attempts"] = attempts + record["attempts"]
        if isinstance(outputs := record.get("outputs"), str | list):
            members, large = json.loads(values[outputs]) if isinstance(outputs, str) else outputs
            record["outputs"] = members | {it: json.loads(values[members[it]]) for it in large}
        return record

    def _deleted(self, id, who):
        view = self.views.pop(id)
        self._require(view.ended or id in self.damaged, "promise 5", f"{id} was deleted as it ran")
        self._world.log(who, f"deletes {id}")
        self._ledger.abandon(id)
        # A request token is remembered for as long as its execution is.
        self._served.discard(self._started_by.pop(id, None))
        self._schedule.deleted(id)
        self._limits.check(self.views)

    def check_all_ended(self):
        for id, view in self.views.items():
            self._require(view.ended, "every execution ends", f"{id} is {view.state} for ever")

    def _execution_committed(self, head, steps, who, intent):
        id = head["id"]
        if id not in self.views and "schedule" in head:
            self._schedule.began(head, by_backfill=intent.verb == "backfill")
        elif id not in self.views:
            self._serve(intent, "start", "one start", f"{id} began")
            self._started_by[id] = intent.call
        before = self.views.get(id) or View(self._graph, intent.parameter or SCHEDULED_PARAMETER)
        after = attrs.evolve(before, head=head, steps=before.steps | steps)
        changes = [_shown(name, record) for name, record in steps.items()]
        self._world.log(who, f"commits {id} {after.state}: {', '.join(changes)}")
        retried = before.ended and (before.head != head or before.steps != after.steps)
        if retried:
            fields = [field for field in head if head[field] != before.head.get(field)]
            self._serve(intent, "retry", "promise 5", f"{id} had ended, and {fields} changed")
            # From now on these count as reset, however many commits it takes to rewrite them.
            again = {
                name: {"attempts": old["attempts"]} if "attempts" in old else {}
                for name, old in before.steps.items()
                if before.is_repeated(name)
            }
            before = attrs.evolve(before, steps=before.steps | again)
        stopping = before.state == "Stopping" or intent.verb == "stop"
        was_fixed = "ending" in before.head and not retried
        late = was_fixed and (before.stopped_late or (stopping and before.state != "Stopping"))
        after = self.views[id] = attrs.evolve(after, steps=before.steps | steps, stopped_late=late)
        self._check_fixed_ending(after, before.head if was_fixed else None)
        if stopping and before.state != "Stopping":
            for name in before.open_attempts():
                token = before.steps[name]["attempts"][-1]["token"]
                self._must_stop.add(token)
                self._ledger.owe("is not stopped", token, self._world.now, "stopping")
        for name, record in steps.items():
            stopped = late if self._graph.locate(name)[0].on_failure else stopping
            self._check_step(after, name, before.steps.get(name, {}), record, stopped)
        self._ledger.paid("has work left", id)
        if is_queued(head):
            self._require(not steps, "limits", f"{id} is queued, and its steps changed")
        elif head.get("backlog_start", 0) < head.get("backlog_end", 0):
            self._ledger.owe("has work left", id, self._world.now)
            self._world.counts["commits that left work"] += 1
        else:
            self._check_stop_is_done(after)
        self._check_caps(after)
        if is_queued(before.head) and intent.verb == "stop":
            is_stopped = after.state == "Stopped" and not steps
            self._require(is_stopped, "limits", f"{id} was stopped in line, and is {after.state}")
        elif after.ended and (retried or not before.ended):
            self._check_ending(after, stopping and not late)
            self._check_on_failure(after)

    def _check_stop_is_done(self, view):
        """With no work left, a stop has reached every attempt that was open when it came."""
        for name in view.open_attempts():
            known = self._ledger.attempts[token := view.steps[name]["attempts"][-1]["token"]]
            reached = known.called_off or token not in self._must_stop
            self._require(reached, "stopping", f"the stop has left out {known}")

    def _serve(self, intent, verb, rule, what):
        self._require(intent.verb == verb, rule, f"{what} with no {verb}")
        fresh = intent.call not in self._served
        self._require(fresh, rule, f"{what} through a {verb} that had been served")
        self._served.add(intent.call)

    def _check_step(self, view, name, old, new, stopping):
        step, index = self._graph.locate(name)
        where, status = f"{view.head['id']}/{name}", new.get("status")
        if old.get("status") in SETTLED:
            same = all(old.get(key) == new.get(key) for key in ("status", "outputs", "attempts"))
            self._require(same, "promise 2", f"{where} was {old['status']}, and changed")
            return
        if "started_at" in new or status in RAN:
            ready = view.is_ready(step, index)
            self._require(ready, "promise 4", f"{where} started ahead of what it needs")
        if stopping and "started_at" in new and "started_at" not in old:
            triggers = {
                trigger for _, trigger in step.dependencies + (step.loop or step).dependencies
            }
            self._require(triggers & _CLEAN_UP, "stopping", f"{where} started after the stop")
        self._check_attempts(view, name, old, new, stopping)
        if status in SETTLED:
            self._check_settling(view, name, old, new, stopping)
        self._ledger.paid("waits for its timer", where)
        if "due" in new:
            awaits_reply = has_open_attempt(new)
            timed = awaits_reply and status == "Executing"
            due = times_out_at(step, new["attempts"][-1]) if timed else new["due"]
            patience = TIMEOUT_RECOVERY if awaits_reply else RECOVERY
            self._ledger.owe("waits for its timer", where, due, patience=patience)

    def _check_attempts(self, view, name, old, new, stopping):
        ledger, require, id = self._ledger, self._require, view.head["id"]
        step, index = self._graph.locate(name)
        earlier, attempts = old.get("attempts", []), new.get("attempts", [])
        tokens = [attempt["token"] for attempt in attempts]
        kept = [attempt["token"] for attempt in earlier] == tokens[: len(earlier)]
        require(kept, "promise 1", f"an attempt of {id}/{name} was lost, or changed its token")
        made = len(attempts) - new.get("earlier_attempts", 0)
        require(made <= step.most_attempts, "retry policies", f"{id}/{name} made {made} attempts")
        for number, (token, attempt) in enumerate(zip(tokens, attempts, strict=True), 1):
            if number > len(earlier):
                require(token not in ledger.attempts, "promise 1", "a token serves two attempts")
                arguments = self._expected(view, step, index)
                ledger.attempts[token] = Attempt(id, name, step, number, arguments, {})
                ledger.owe_request(token)
            known = ledger.attempts[token]
            was, known.attempt = known.attempt, attempt
            if "outcome" in was:
                require(attempt == was, "promise 2", f"{known} had its outcome, and changed")
                continue
            if attempt.get("resends") != was.get("resends"):
                ledger.owe_request(token)
            outcome, unanswered = attempt.get("outcome"), "accepted" not in attempt
            stopped = stopping and outcome == "Stopped" and unanswered
            given_up = outcome == "TimedOut" or (outcome == "Failed" and unanswered)
            if new.get("status") == "Stopping" or given_up or stopped:
                ledger.call_off(known)
            if outcome or known.called_off:
                ledger.paid("is not sent", token)
                ledger.paid("is not stopped", token)
            ignored = outcome == "Succeeded" and token in self._must_stop
            require(not ignored, "stopping", f"{known} succeeded after the stop")
            if outcome:
                ledger.check_outcome(known, new.get("outputs"))
                self._world.counts[f"attempts {outcome}"] += 1
            else:
                require(number == len(attempts), "promise 2", f"{known} is open beside another")

    def _check_settling(self, view, name, old, new, stopping):
        step, index = self._graph.locate(name)
        where, status, require = f"{view.head['id']}/{name}", new["status"], self._require
        attempted = len(new.get("attempts", [])) > new.get("earlier_attempts", 0)
        if status not in RAN:
            if view.is_ready(step, index) and not (
                stopping or (view.halted and not step.on_failure)
            ):
                skipped = status == "Skipped" and self._expected(view, step, index) is NoneRan
                require(skipped, "promise 1", f"{where} was ready, and is {status}")
        elif status == "Failed" and not (attempted or "loop" in new or step.kind == "Fail"):
            unreadable = self._expected(view, step, index) is NoObject
            limit = step.timeouts.get("Timeout", 28 * 86400) * 1000
            unreadable |= "lookup" in old and old["started_at"] + limit <= self._world.now
            require(unreadable, "promise 1", f"{where} was never sent: {new.get('reason')}")
        elif status == "Failed" and "loop" in new:
            failed = len(view.failed_items(step))
            too_many = failed > step.tolerated or failed == new["loop"]["items"] > 0
            require(too_many, "tolerated failures", f"{where} failed for {failed} of its items")
        elif status == "Succeeded":
            self._check_success(view, step, index, new, attempted)

    def _check_success(self, view, step, index, record, attempted):
        expected, outputs = self._expected(view, step, index), record["outputs"]
        if step.kind == "Condition":
            self._require(outputs == expected, "values", f"{step.name} gave {outputs}")
        elif step.kind == "ForEach":
            self._check_loop(view, step, len(expected["items"]), outputs)
        elif attempted:
            self._successes.append((step.name, expected, outputs))
        else:
            known = (step.name, expected, outputs) in self._successes
            self._require(known, "values", f"the cache gave {step.name} {outputs} for {expected}")
            self._world.counts["cache hits"] += 1

    def _check_loop(self, view, step, items, outputs):
        failed, rule = view.failed_items(step), "tolerated failures"
        sound = [at for at in range(items) if at not in failed]
        endings = {view.status(child, at) for child in step.body for at in sound}
        done = endings <= {"Succeeded", "Skipped"}
        self._require(done, "promise 1", f"{step.name} succeeded with children {endings}")
        tolerated = not failed or (sound and len(failed) <= step.tolerated)
        self._require(tolerated, rule, f"{step.name} succeeded, and its items {failed} failed")
        scored = [at for at in sound if view.status(step.body[0], at) == "Succeeded"]
        best = max(
            scored, key=lambda at: view.record(step.body[0], at)["outputs"]["n"], default=None
        )
        self._require(outputs.get("Selected") == best, rule, f"{step.name} did not select {best}")
        self._world.counts["loops that tolerated a failure"] += bool(failed)

    def _check_fixed_ending(self, view, earlier_head):
        """The ending is fixed after the last main step, and nothing but a retry changes it."""
        head, id = view.head, view.head["id"]
        if earlier_head:
            same = all(head.get(it) == earlier_head.get(it) for it in ("ending", "reason"))
            self._require(same, "on failure", f"{id} changed its ending or its reason")
        elif "ending" in head:
            endings = {view.status(step, None) for step in self._graph.top_level()}
            self._require(endings <= SETTLED, "on failure", f"{id} fixed its ending too early")
            culprit = view.steps.get(head.get("failed_step"), {}).get("status")
            named = culprit == "Failed" or head["ending"] != "Failed"
            self._require(named, "on failure", f"{id} blames a step that is {culprit}")

    def _check_on_failure(self, view):
        """Those that need no other have run if, and only if, the execution has ended Failed."""
        for step in self._graph.top_level(on_failure=True):
            status = view.status(step, None)
            if view.state != "Failed":
                fitting = {"Skipped"}
            elif step.dependencies or step.branch or view.stopped_late:
                fitting = SETTLED
            else:
                fitting = RAN
            what = f"{view.head['id']} is {view.state}, and {step.name} is {status}"
            self._require(status in fitting, "on failure", what)
            self._world.counts["on-failure steps that ran"] += status in RAN

    def _expected(self, view, step, index):
        try:
            return step.expected(view, index)
        except (NoneRan, NoObject) as reason:
            return type(reason)

    def _check_caps(self, view):
        running = view.open_attempts()
        cap = view.head.get("max_parallel") or len(running)
        self._require(len(running) <= cap, "caps", f"{running} run under a cap of {cap}")
        loops = [self._graph.locate(name)[0].loop for name in running]
        for loop in loops:
            if loop and loop.cap and sum(each is loop for each in loops) > loop.cap:
                self._world.fail("caps", f"{running} run, and {loop.name} allows {loop.cap}")

    def _check_ending(self, view, stopping):
        id, endings = view.head["id"], {view.status(s, None) for s in self._graph.top_level()}
        unfinished = endings - SETTLED or view.open_attempts()
        self._require(not unfinished, "promise 5", f"{id} ended with {unfinished} unfinished")
        if "Failed" in endings:
            fitting = {"Failed", "CompletedWithFailures"}
        else:
            fitting = {"Stopped" if stopping or "Stopped" in endings else "Succeeded"}
        self._require(view.state in fitting, "endings", f"{id} is {view.state} after {endings}")


def _shown(name, record):
    attempts = "".join(
        f" [{each['token']} {each.get('outcome', 'open')}]" for each in record.get("attempts", ())
    )
    waits = f" for {record['waits_for']}" if "waits_for" in record else ""
    return f"{name} {record.get('status', 'Pending')}{waits}{attempts}"
