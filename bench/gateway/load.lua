-- For wrk: posts the lines of a file in turn, and ends with a line of JSON.

function init(arguments)
    requests, sent = {}, 0
    wrk.headers["Content-Type"] = "application/json"
    for body in io.lines(arguments[1]) do
        table.insert(requests, wrk.format("POST", nil, nil, body))
    end
end

function request()
    sent = sent + 1
    return requests[sent % #requests + 1]
end

function done(summary)
    local errors = summary.errors
    print(string.format('{"requests": %d, "seconds": %f, "errors": %d}', summary.requests, summary.duration / 1e6,
                        errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
