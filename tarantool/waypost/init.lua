-- Waypost for Tarantool 2.6 and later, with nothing but the built-in modules. docs/tarantool.md is its manual.

local Client = require('waypost.client')
local follow = require('waypost.follow')
local sharding = require('waypost.sharding')
local storage = require('waypost.storage')

local Waypost = {}
Waypost.__index = Waypost

-- Calls `on_change` with the cluster's view, and again whenever that changes or the call fails. With a `subscriber`
-- name, it acknowledges each version of the topology.
function Waypost:follow(cluster, on_change, subscriber)
    return follow(self.client, cluster, on_change, subscriber)
end

-- Keeps this instance's report current. `instance` has its replicaset and its address.
function Waypost:report(cluster, name, instance)
    return storage.report(self.client, cluster, name, instance)
end

-- Keeps a vshard router configured.
function Waypost:router(cluster, options)
    local apply = sharding.only_changes(options.apply or require('vshard').router.cfg)
    return self:follow(cluster, function(view)
        apply(sharding.router_cfg(view, options))
    end, options.name)
end

-- Keeps a vshard storage configured, and publishes its buckets.
function Waypost:storage(cluster, options)
    return storage.run(self.client, cluster, options)
end

local function new(endpoints, token, options)
    return setmetatable({client = Client.new(endpoints, token, options or {})}, Waypost)
end

return {new = new}
