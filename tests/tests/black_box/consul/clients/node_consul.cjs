// Uses node's `consul` against the agent at the host and the port in the arguments.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const Consul = require("consul");

async function main([host, port]) {
  const consul = new Consul({ host, port });
  assert.equal(await consul.kv.get("node/a"), undefined);
  await consul.kv.set("node/a", "1");
  const watch = consul.watch({ method: consul.kv.get, options: { key: "node/a" } });
  assert.equal((await once(watch, "change"))[0].Value, "1");
  const [[changed]] = await Promise.all([once(watch, "change"), consul.kv.set("node/a", "2")]);
  assert.equal(changed.Value, "2");
  watch.end();

  const { ID: session } = await consul.session.create({ name: "node" });
  assert.equal(await consul.kv.set({ key: "node/lock", value: "me", acquire: session }), true);
  assert.deepEqual(await consul.kv.keys("node/"), ["node/a", "node/lock"]);
  await consul.session.destroy(session);
  assert.equal((await consul.kv.get("node/lock")).Session, undefined);

  await consul.agent.service.register({ name: "node", port: 80, check: { ttl: "1h" } });
  await consul.agent.check.pass("service:node");
  const [found] = await consul.health.service({ service: "node", passing: true });
  assert.equal(found.Service.Port, 80);
  await consul.agent.service.deregister("node");
  assert.deepEqual(await consul.catalog.service.nodes("node"), []);
  console.log("done");
}

main(process.argv.slice(2));
