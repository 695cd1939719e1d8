-- Follows a cluster's view by long polls, and acknowledges its topology.

local are_equal = require('waypost.equal')
local cache = require('waypost.cache')
local fiber = require('fiber')
local log = require('log')

-- Polls are short, because only a late answer shows that a member has frozen.
local WAIT = '1s'
-- A view that differs only in these is not worth a write to the cache.
local FLEETING = {position = true, lag = true, cursor = true}
-- A restore or a recovery numbers its commits from the Unix time in milliseconds, and a new group from 1.
local FIRST_RESTORED_COMMIT = 1e12

local function parse_cursor(cursor)
    local epoch, commit = cursor:match('(%x+)-(%d+)')
    return epoch, tonumber(commit)
end

local function has_topology(cluster)
    for _, replicaset in pairs(cluster.replicasets) do
        for _, instance in pairs(replicaset.instances) do
            if instance.declared then
                return true
            end
        end
    end
    return false
end

-- Whether `answer` lacks the topology of the answer `last` only because the group was founded anew.
local function has_lost_topology(last, answer)
    local epoch, commit = parse_cursor(answer.cursor)
    local is_new_group = parse_cursor(last.cursor) ~= epoch and commit < FIRST_RESTORED_COMMIT
    return is_new_group and has_topology(last.cluster) and not has_topology(answer.cluster)
end

-- Fills in the UUIDs that have left the view with their reports. vshard knows instances by those.
local function keep_uuids(old, new)
    for name, replicaset in pairs(new.replicasets) do
        local known = old.replicasets[name] or {instances = {}}
        replicaset.uuid = replicaset.uuid or known.uuid
        for id, instance in pairs(replicaset.instances) do
            instance.uuid = instance.uuid or (known.instances[id] or {}).uuid
        end
    end
end

local Follower = {}
Follower.__index = Follower

-- Hands the last view to the user's function, and notes whether that failed.
function Follower:apply(is_cached)
    local ok, why = pcall(self.on_change, table.deepcopy(self.last.cluster), is_cached)
    local failure = not ok and tostring(why) or nil
    if failure and failure ~= self.failure then
        log.warn('waypost: the view of %s is not applied yet: %s', self.cluster, failure)
    end
    self.failure, self.is_applied = failure, ok
end

-- Acknowledges the topology, or refuses it, unless it is newer than the view at `cursor`.
function Follower:acknowledge(cursor)
    local news = cursor .. (self.failure or '')
    if self.subscriber == nil or self.acknowledged == news then
        return
    end
    local topology = ('clusters/%s/topology'):format(self.cluster)
    local answer = self.client:request('GET', '/v1/snapshot?values=false&prefix=' .. self.client.escape(topology))
    local section = answer and answer.sections[1]
    if section and section.version <= select(2, parse_cursor(cursor)) then
        -- An error of vshard may quote a URI, and with it a password.
        local reason = self.failure and self.failure:gsub('[^%s@]+@', '***@'):match('^[^\n]*')
        self.client:keep(('acks/%s/%s'):format(topology, self.subscriber), {version = section.version, error = reason})
    end
    self.acknowledged = answer and news
end

-- Polls once. Returns whether a member answered.
function Follower:poll()
    local from = self.cursor and '&cursor=' .. self.cursor or ''
    local path = ('/v1/clusters/%s?wait=%s%s'):format(self.client.escape(self.cluster), WAIT, from)
    local answer = self.client:request('GET', path)
    if not answer then
        return false
    end
    self.cursor = answer.cursor
    if answer.changed then
        self.is_holding = self.last ~= nil and has_lost_topology(self.last, answer)
        if self.is_holding then
            log.warn('waypost: the group is new, and has no topology for %s; keeping the old view', self.cluster)
        else
            keep_uuids((self.last or answer).cluster, answer.cluster)
            self.last, self.is_applied = answer, false
        end
    end
    if not self.is_applied then
        self:apply(self.is_holding)
    end
    if not self.is_holding then
        if answer.changed and not are_equal(answer, self.saved, FLEETING) then
            self.saved = answer
            cache.save(self.client, self.cluster, answer)
        end
        self:acknowledge(answer.cursor)
    end
    return true
end

function Follower:run()
    local failures = 0
    while true do
        if self:poll() then
            failures = 0
        else
            failures = failures + 1
            -- The cache may name an old master, so it is used only once every member has failed.
            if failures >= #self.client.endpoints then
                if self.last and not self.is_applied then
                    self:apply(true)
                end
                fiber.sleep(0.2 + math.random() / 2)
            end
        end
    end
end

-- Starts the fiber. `on_change` gets the view, and whether it may be out of date because it did not come just now.
return function(client, cluster, on_change, subscriber)
    local follower = {client = client, cluster = cluster, on_change = on_change, subscriber = subscriber}
    follower.last = cache.load(client, cluster)
    return fiber.create(Follower.run, setmetatable(follower, Follower))
end
