// fauxqs on loopback, counting its calls. On request it delays or throttles them, or returns
// partial batches.
// Usage: node fauxqs.mjs FAUXQS_FOLDER PORT
import { pathToFileURL } from "node:url";

const [folder, port] = process.argv.slice(2);
const { buildApp } = await import(pathToFileURL(`${folder}/dist/app.js`));
const { SqsQueue } = await import(pathToFileURL(`${folder}/dist/sqs/sqsStore.js`));
const app = buildApp({ logger: false });
// The bare transport never reconnects, and is idle for minutes while the slow peers run.
app.server.keepAliveTimeout = 0;

// fauxqs ends every long poll when a message comes, and most then return nothing. On SQS those go
// on waiting, and cost no further call.
SqsQueue.prototype.notifyWaiters = async function () {
  if (this.notifying) return;
  this.notifying = true;
  await null; // The rest of the batch arrives first.
  while (this.messages.length && this.pollWaiters.length) {
    const poll = this.pollWaiters.shift();
    clearTimeout(poll.timer);
    poll.resolve();
    await null; // It takes its messages.
  }
  this.notifying = false;
};

const calls = {};
let trouble = {};

const operation = (request) => request.headers["x-amz-target"]?.split(".").pop();
const troubled = (request) =>
  operation(request) && (request.body?.QueueUrl ?? "").endsWith(trouble.queue ?? "");

// Half on the way there and half on the way back, as on a network. A delay only before the call
// would be free for a long poll that is already waiting.
function travel(request, proceed) {
  if (trouble.milliseconds && troubled(request)) setTimeout(proceed, trouble.milliseconds / 2);
  else proceed();
}

app.addHook("preHandler", (request, reply, done) => {
  const name = operation(request);
  if (name) calls[name] = (calls[name] ?? 0) + 1;
  if (name === "ReceiveMessage" && trouble.partial && troubled(request)) {
    // SQS asks only some of its servers, so a short queue mostly gives fewer than it could.
    const found = 1 + Math.floor(Math.random() * 10);
    request.body.MaxNumberOfMessages = Math.min(request.body.MaxNumberOfMessages ?? 1, found);
  }
  if (!(trouble.throttled && troubled(request))) return travel(request, done);
  const error = { __type: "com.amazonaws.sqs#RequestThrottled", message: "Rate exceeded" };
  reply.code(400).send(error);
});
app.addHook("onSend", (request, _reply, _payload, done) => travel(request, done));

app.get("/_bench/calls", async () => calls);
app.get("/_bench/trouble", async ({ query }) => (trouble = JSON.parse(query.json)));

await app.listen({ host: "127.0.0.1", port: Number(port) });
console.log("Listening");
