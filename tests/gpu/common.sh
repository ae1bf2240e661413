# shellcheck shell=bash
# Driving gpudoze and the scriptable workload with nothing but bash and coreutils.

here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")

fail() {
    echo "$*" >&2
    exit 1
}

# Sets `build`: to the folder given, or GPUDOZE_BUILD, or the bundle that this file is in, or the source tree's build.
find_build() {
    local root=$here/../..
    [[ -f $root/gpudoze ]] || root+=/build
    build=$(realpath -m "${1:-${GPUDOZE_BUILD:-$root}}")
    workload=$build/tests/workloads/workload
    [[ -x $workload ]] || fail "$build holds no build with tests: run 'make with-tests', or set GPUDOZE_BUILD"
}

gpudoze() {
    "$build/gpudoze" "$@"
}

# Runs a command until it succeeds. Callers that can hang have a time limit of their own.
wait_until() {
    until "$@"; do
        sleep 0.05
    done
}

daemon_ready() {
    kill -0 "$daemon" || fail "the daemon ended: $(cat "$daemon_log")"
    (($(grep -cw ready "$daemon_log") > $1))
}

# Takes lines of configuration.
start_daemon() {
    daemon_log=${daemon_log:-$GPUDOZE_DIR/daemon.log}
    printf '%s\n' "$@" >"$GPUDOZE_DIR/config.yaml"
    touch "$daemon_log"
    local earlier
    earlier=$(grep -cw ready "$daemon_log") || true
    "$build/gpudoze" daemon --config "$GPUDOZE_DIR/config.yaml" >>"$daemon_log" 2>&1 &
    daemon=$!
    wait_until daemon_ready "$earlier"
}

stop_daemon() {
    if [[ ${daemon-} ]]; then
        kill -s "${1:-TERM}" "$daemon" 2>/dev/null || true
        wait "$daemon" 2>/dev/null || true
    fi
    daemon=
}

# Prints, a line each, the whole numbers that the JSON on stdin has under this key.
json_numbers() {
    grep -oE "\"$1\": *[0-9]+" | grep -oE '[0-9]+$'
}

# A command prefix for programs that run without gpudoze, and so must find the simulator by themselves.
without_gpudoze() {
    exec env ${GPUDOZE_SIMULATE:+"LD_LIBRARY_PATH=$build/sim"} "$@"
}

declare -A pid commands answers

# usage: start NAME COMMAND...
start() {
    local fifo=$GPUDOZE_DIR/$1
    mkfifo "$fifo.in" "$fifo.out"
    "${@:2}" <"$fifo.in" >"$fifo.out" &
    pid[$1]=$!
    attach "$1"
}

attach() {
    local name=$1 fifo=$GPUDOZE_DIR/$1 to from
    exec {to}>"$fifo.in" {from}<"$fifo.out"
    commands[$name]=$to answers[$name]=$from
    rm "$fifo.in" "$fifo.out"
}

# usage: start_workload NAME [ARGUMENT...]
start_workload() {
    start "$1" "$build/gpudoze" run --name "$1" --idle 1h "$workload" "${@:2}"
}

# usage: start_tree NAME MEMBER...   One workload of several processes, which can 'share' and 'accept' by descriptor 9.
start_tree() {
    local member fifos=()
    for member in "${@:2}"; do
        fifos+=("$GPUDOZE_DIR/$member")
        mkfifo "${fifos[-1]}".{in,out}
    done
    mkfifo "$GPUDOZE_DIR/$1.loans"
    # shellcheck disable=SC2016 # for the inner shell
    "$build/gpudoze" run --name "$1" --idle 1h -- "$BASH" -c 'for f; do "$0" <"$f.in" >"$f.out" & done; wait' \
        "$workload" "${fifos[@]}" 9<>"$GPUDOZE_DIR/$1.loans" &
    for member in "${@:2}"; do
        attach "$member"
    done
}

start_outside() {
    start "$1" without_gpudoze "$workload"
}

# usage: tell NAME COMMAND...   Each must succeed. The last answer is left in `answer`.
tell() {
    local name=$1 line
    for line in "${@:2}"; do
        echo "$line" >&"${commands[$name]}"
        read -r answer <&"${answers[$name]}" || fail "$name ended during '$line'"
        [[ $answer == ok* ]] || fail "$name answered '$line' with '$answer'"
    done
}

# Prints the value that the last answer gave for this key.
said() {
    [[ $answer =~ \ $1=([^ ]*) ]] || fail "'$answer' has no $1"
    echo "${BASH_REMATCH[1]}"
}

stop() {
    local name
    for name; do
        kill "${pid[$name]}"
        wait "${pid[$name]}" || true
    done
}
