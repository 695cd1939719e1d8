-- An instance file for a Tarantool whose role a sidecar manages. Run it in the instance's data directory, with:
--   LISTEN         its address
--   PASSWORD_FILE  a file with the password of the user 'waypost', as which sidecars and replicas log in
--   JOIN           the master's address, at the first start of every instance but the replicaset's first

local fio = require('fio')

local function required(name)
    return os.getenv(name) or error(name .. ' is not set', 0)
end

local file = assert(io.open(required('PASSWORD_FILE')))
local password = file:read('*a'):gsub('^\xef\xbb\xbf', ''):strip()
file:close()

local is_new = #fio.glob('*.snap') == 0
local master = is_new and os.getenv('JOIN') or nil
local is_founder = is_new and master == nil

box.cfg({
    listen = required('LISTEN'),
    -- Only the founder's first run is writable, so that the others can join. Later the sidecar sets both of these.
    read_only = not is_founder,
    replication = master and ('waypost:%s@%s'):format(password, master),
    feedback_enabled = false,
})

if is_founder then
    box.schema.user.create('waypost', {password = password})
    box.schema.user.grant('waypost', 'super')
end
