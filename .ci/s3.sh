# Source this in bash to run the S3 tests too. It starts MinIO on loopback, exports its address as
# BIGPCA_TEST_S3, and stops it when the shell exits. MinIO comes from conda-forge if it is absent.

s3_stop() {
    kill "$s3_pid" 2>/dev/null && wait "$s3_pid" 2>/dev/null || true
    rm -rf "$s3_data"
}

s3_start() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/bigpca/minio minio port
    minio=$(command -v minio || echo "$prefix/bin/minio")
    if [ ! -x "$minio" ]; then
        micromamba create -y -q -p "$prefix" -c conda-forge minio-server || return
    fi
    port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    s3_data=$(mktemp -d)
    # The keys are those of tests/conftest.py.
    MINIO_ROOT_USER=test MINIO_ROOT_PASSWORD=test-secret \
        MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off \
        "$minio" server --quiet --address "127.0.0.1:$port" --certs-dir "$s3_data/certs" \
        "$s3_data/objects" >"$s3_data/log" 2>&1 &
    s3_pid=$!
    trap s3_stop EXIT
    export BIGPCA_TEST_S3=http://127.0.0.1:$port
    python3 - "$port" <<'PYTHON' || { cat "$s3_data/log" >&2; return 1; }
import contextlib, http.client, sys, time

for _ in range(300):
    with contextlib.suppress(OSError):
        server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=5)
        server.request("GET", "/minio/health/cluster")
        if server.getresponse().status == 200:
            sys.exit()
    time.sleep(0.1)
sys.exit("MinIO did not start.")
PYTHON
}

s3_start
