-- Turns a cluster's view into the table that configures vshard.

local are_equal = require('waypost.equal')

-- The states in which an instance may answer from data that is missing or wrong.
local UNREADY = {down = true, syncing = true}

-- Returns one replicaset's instances by UUID, without those in the states `left_out`. One whose UUID is not known yet
-- is left out until it is.
local function replicas_of(replicaset, login, left_out)
    local replicas = {}
    for name, instance in pairs(replicaset.instances) do
        if instance.uuid and not left_out[instance.state] then
            replicas[instance.uuid] = {
                uri = (login and login .. '@' or '') .. instance.address,
                name = name,
                zone = instance.zone,
                master = replicaset.master == name,
            }
        end
    end
    return replicas
end

-- Returns the distances between zones, without that from a zone to itself, which vshard refuses unless it is 0.
local function weights_of(zones)
    local weights = table.deepcopy(zones)
    for zone, distances in pairs(weights) do
        distances[zone] = nil
    end
    return weights
end

local function cfg_of(cluster, options, left_out)
    local sharding = {}
    local has_weight = false
    for _, replicaset in pairs(cluster.replicasets) do
        local replicas = replicas_of(replicaset, options.login, left_out)
        -- A replicaset stays even if none of it is ready, or vshard would forget its buckets.
        replicas = next(replicas) and replicas or replicas_of(replicaset, options.login, {})
        if replicaset.uuid and next(replicas) then
            sharding[replicaset.uuid] = {weight = replicaset.weight, replicas = replicas}
            has_weight = has_weight or replicaset.weight > 0
        end
    end
    -- Replicasets that no topology declares have the weight 0, and vshard refuses a table with no other.
    if not has_weight then
        for _, replicaset in pairs(sharding) do
            replicaset.weight = 1
        end
    end
    -- vshard would take its default, and could never change that.
    local bucket_count = cluster.bucket_count or options.bucket_count
    if bucket_count == nil then
        error('there is no bucket_count, in the topology or in the options', 0)
    end
    return {bucket_count = bucket_count, sharding = sharding}
end

-- Returns the table for vshard.router.cfg. Of the options, `login` is 'user:password', which Waypost does not hold.
-- `zone` is the router's own, without which vshard ignores the distances.
local function router_cfg(cluster, options)
    local cfg = cfg_of(cluster, options, UNREADY)
    if options.zone then
        cfg.zone = options.zone
        cfg.weights = next(cluster.zones) and weights_of(cluster.zones)
    end
    return cfg
end

-- Returns the table for vshard.storage.cfg. vshard is told to leave box.cfg alone, since it would otherwise make the
-- instance writable as soon as a view calls it master.
local function storage_cfg(cluster, options)
    local cfg = cfg_of(cluster, options, {})
    cfg.box_cfg_mode = 'manual'
    return cfg
end

-- Wraps vshard's cfg function, so that it is not called again with the same table. Each call rebuilds vshard's objects,
-- and most new views differ only in a position.
local function only_changes(apply)
    local applied
    return function(cfg, ...)
        if not are_equal(cfg, applied) then
            applied = nil
            apply(table.deepcopy(cfg), ...)
            applied = cfg
        end
    end
end

return {router_cfg = router_cfg, storage_cfg = storage_cfg, only_changes = only_changes}
