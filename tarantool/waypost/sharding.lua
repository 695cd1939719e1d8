-- Turns a cluster's view into the table that configures vshard.

local log = require('log')

-- Returns one replicaset's instances by UUID. One whose UUID is not known yet is left out until it is.
local function replicas_of(replicaset, login)
    local replicas = {}
    for name, instance in pairs(replicaset.instances) do
        if instance.uuid then
            replicas[instance.uuid] = {
                uri = (login and login .. '@' or '') .. instance.address,
                name = name,
                zone = instance.zone,
                master = replicaset.master == name,
            }
        else
            log.warn('waypost: %s is left out, since it has never reported and the topology has no uuid for it', name)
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

-- Returns the table for vshard.router.cfg. `login` is 'user:password', which Waypost does not hold. `zone` is the
-- router's own, without which vshard ignores the distances.
local function router_cfg(cluster, login, zone)
    local sharding = {}
    local has_weight = false
    for _, replicaset in pairs(cluster.replicasets) do
        local replicas = replicas_of(replicaset, login)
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
    return {
        bucket_count = cluster.bucket_count,
        sharding = sharding,
        zone = zone,
        weights = zone and next(cluster.zones) and weights_of(cluster.zones),
    }
end

-- Returns the table for vshard.storage.cfg. vshard is told to leave box.cfg alone, since it would otherwise make the
-- instance writable as soon as a view calls it master.
local function storage_cfg(cluster, login)
    local cfg = router_cfg(cluster, login)
    cfg.box_cfg_mode = 'manual'
    return cfg
end

return {router_cfg = router_cfg, storage_cfg = storage_cfg}
