-- Compares two values deeply. A table's keys that are in `ignored` do not count, at any depth.
local function are_equal(one, other, ignored)
    if type(one) ~= 'table' or type(other) ~= 'table' then
        return one == other
    end
    for key, value in pairs(one) do
        if not (ignored and ignored[key]) and not are_equal(value, other[key], ignored) then
            return false
        end
    end
    for key in pairs(other) do
        if one[key] == nil and not (ignored and ignored[key]) then
            return false
        end
    end
    return true
end

return are_equal
