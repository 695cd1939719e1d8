-- A storage's side: it configures vshard and publishes its buckets. With no sidecar, it also reports and obeys claims.

local fiber = require('fiber')
local follow = require('waypost.follow')
local json = require('json')
local sharding = require('waypost.sharding')

local CHECK_SECONDS = 0.1
-- How often a position that keeps moving is published.
local REFRESH_SECONDS = 10
local BUCKETS_CHECK_SECONDS = 0.5
local BUCKETS_PER_PAGE = 1000
-- The states in which a bucket's data is on this replicaset.
local HELD = {active = true, pinned = true, sending = true}

local function holds_elections()
    return (box.cfg.election_mode or 'off') ~= 'off'
end

local function position()
    local vclock, offset = setmetatable({}, {__serialize = 'map'}), 0
    for id, count in pairs(box.info.vclock) do
        if id ~= 0 then
            vclock[tostring(id)] = count
            offset = offset + count
        end
    end
    return {lineage = (box.info.replicaset or box.info.cluster).uuid, offset = offset, vclock = vclock}
end

-- Keeps this instance's report current, until the fiber that it returns is cancelled.
local function report(client, cluster, name, instance)
    local section = ('clusters/%s/instances/%s'):format(cluster, name)
    return fiber.create(function()
        local reported, reported_at, reported_offset, last_offset
        while true do
            local value = table.copy(instance)
            value.role = box.info.ro and 'replica' or 'master'
            if box.info.status ~= 'running' then
                value.role, value.state = 'unknown', 'syncing'
            end
            -- With Raft elections, the term tells a new master from one that has yet to hear of it.
            value.term = holds_elections() and box.info.election.term or nil
            local standing = value.role .. tostring(value.term)
            value.position = position()
            local offset = value.position.offset
            -- A claimed instance waits for the others' positions, so one that has stopped on a replica is sent soon.
            local has_stopped = box.info.ro and offset == last_offset
            local age = reported_at and fiber.clock() - reported_at
            last_offset = offset
            if standing ~= reported or (offset ~= reported_offset and age > (has_stopped and 1 or REFRESH_SECONDS)) then
                reported, reported_at, reported_offset = standing, fiber.clock(), offset
                value.uuid, value.replicaset_uuid = box.info.uuid, value.position.lineage
                client:keep(section, value)
            end
            fiber.sleep(CHECK_SECONDS)
        end
    end)
end

-- Returns why the claimed instance `name` may not take writes yet, or nil.
local function reason_to_wait(replicaset, name)
    local ours = position().vclock
    for other, instance in pairs(replicaset.instances) do
        if other ~= name and instance.role == 'master' then
            return other .. ' is still master'
        end
        for id, count in pairs(instance.position and instance.position.vclock or {}) do
            if count > (ours[id] or 0) then
                return other .. ' has writes that have not arrived here'
            end
        end
    end
end

-- Makes the instance writable if it is claimed, and read-only if another is. Returns why it has to wait, or nil.
local function apply_claim(replicaset, name, is_cached)
    if replicaset.claim == nil or holds_elections() then
        return nil
    elseif replicaset.claim ~= name then
        box.cfg({read_only = true})
    elseif box.cfg.read_only then
        local reason = is_cached and 'the claim comes from the cache' or reason_to_wait(replicaset, name)
        if reason then
            return reason
        end
        box.cfg({read_only = false})
    end
end

local function bucket_ranges(space)
    local ranges = setmetatable({}, {__serialize = 'seq'})
    local page = space:select({0}, {iterator = 'GT', limit = BUCKETS_PER_PAGE})
    while #page > 0 do
        for _, bucket in ipairs(page) do
            local id, last = bucket[1], ranges[#ranges]
            if HELD[bucket[2]] and last and last[2] == id - 1 then
                last[2] = id
            elseif HELD[bucket[2]] then
                table.insert(ranges, {id, id})
            end
        end
        fiber.yield()
        page = space:select({page[#page][1]}, {iterator = 'GT', limit = BUCKETS_PER_PAGE})
    end
    return ranges
end

-- Publishes vshard's buckets whenever they change, while this instance is master.
local function publish_buckets(client, cluster, replicaset)
    local path = '/v1/sections/' .. client.escape(('clusters/%s/buckets/%s'):format(cluster, replicaset))
    local is_watched, is_published, lease = false, false, nil
    while true do
        local space = box.space._bucket
        if space and space.index[0] and not is_watched then
            is_watched = true
            space:on_replace(function() is_published = false end)
        end
        -- A new lease may mean a new group, which lacks the section.
        if box.info.ro or lease ~= client.lease then
            is_published, lease = false, client.lease
        elseif is_watched and not is_published then
            is_published = true
            if not client:request('PUT', path, json.encode({ranges = bucket_ranges(space)})) then
                is_published = false
            end
        end
        fiber.sleep(BUCKETS_CHECK_SECONDS)
    end
end

-- Runs a storage. With `options.address` it has no sidecar, and so reports for itself and obeys the claim.
local function run(client, cluster, options)
    local name = assert(options.name, 'a storage needs its name')
    local replicaset_name = assert(options.replicaset, 'a storage needs its replicaset')
    local apply = sharding.only_changes(options.apply or require('vshard').storage.cfg)
    local instance = {replicaset = replicaset_name, address = options.address, zone = options.zone}
    local reporter = options.address and report(client, cluster, name, instance)
    fiber.create(publish_buckets, client, cluster, replicaset_name)
    return follow(client, cluster, function(view, is_cached)
        local replicaset = view.replicasets[replicaset_name]
        local us = replicaset and replicaset.instances[name]
        if us == nil then
            error(('%s is not an instance of %s'):format(name, replicaset_name), 0)
        end
        if reporter and replicaset.failover then
            -- The sidecar takes over, and needs the report's name.
            reporter:cancel()
            reporter = nil
            client:keep(('clusters/%s/instances/%s'):format(cluster, name), nil)
        end
        local reason = reporter and apply_claim(replicaset, name, is_cached)
        us.uuid, replicaset.uuid = box.info.uuid, position().lineage
        -- vshard writes its schema as soon as it is told that it is master.
        if replicaset.master == name and box.info.ro then
            replicaset.master, reason = nil, reason or 'it is still read-only'
        end
        apply(sharding.storage_cfg(view, options), box.info.uuid)
        if reason then
            error(('%s is not master yet: %s'):format(name, reason), 0)
        end
    end, name)
end

return {report = report, run = run}
