"""Uses py-consul against the agent at the host and the port in the arguments."""

import sys

import consul

client = consul.Consul(host=sys.argv[1], port=int(sys.argv[2]))

index, missing = client.kv.get("py/a")
assert missing is None
assert client.kv.put("py/a", b"\xff\x00", flags=2**63 + 1, cas=0)
assert not client.kv.put("py/a", "other", cas=0)
index, entry = client.kv.get("py/a", index=index, wait="1m")
assert (entry["Value"], entry["Flags"]) == (b"\xff\x00", 2**63 + 1)
assert client.kv.get("py", keys=True)[1] == ["py/a"]

session = client.session.create(name="py", behavior="delete", ttl=10, lock_delay=0)
assert client.kv.put("py/lock", "me", acquire=session)
assert client.session.renew(session)["Name"] == "py"
assert client.session.destroy(session)
assert [entry["Key"] for entry in client.kv.get("py/", recurse=True)[1]] == ["py/a"]

client.agent.service.register("py", port=80, tags=["a"], check=consul.Check.ttl("1h"))
assert client.health.service("py", passing=True)[1] == []
assert client.agent.check.ttl_pass("service:py")
(found,) = client.health.service("py", passing=True, tag="a")[1]
assert (found["Node"]["Node"], found["Service"]["Port"]) == ("host", 80)
assert client.agent.service.deregister("py")
assert client.catalog.service("py")[1] == []
assert client.kv.delete("py", recurse=True)
print("done")
