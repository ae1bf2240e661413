"""nginx and HAProxy at their best: one thread, no log, bodies in memory, and connections kept open on both sides.

Each function returns the proxy's PID and port.
"""

import os

from rig import Rig, free_port, need_program


def start_nginx(rig: Rig, backend: str, connections: int = 0) -> tuple[int, int]:
    port = free_port()
    tls = f"ssl_certificate {rig.pem}; ssl_certificate_key {rig.pem}; ssl_protocols TLSv1.3;" if rig.pem else ""
    spools = (f"{kind}_temp_path spool;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr; {"user root;" if os.geteuid() == 0 else ""}
        events {{ worker_connections {2 * connections + 1024}; }}
        http {{
            access_log off; {" ".join(spools)}
            client_body_buffer_size 64k; keepalive_requests 1000000000; keepalive_timeout 10m;
            upstream backend {{ server {backend}; keepalive 256; keepalive_requests 1000000000; }}
            server {{
                listen 127.0.0.1:{port} {"ssl" if tls else ""}; {tls}
                proxy_http_version 1.1; proxy_set_header Connection "";
                location / {{ proxy_pass http://backend; }}
                location /stream {{ proxy_pass http://backend; proxy_buffering off; }}
            }}
        }}
    """
    return rig.serve(port, config, need_program("nginx"), "-e", "stderr", "-p", rig.folder, "-c"), port


def start_haproxy(rig: Rig, backend: str) -> tuple[int, int]:
    port = free_port()
    config = f"""
        global
            nbthread 1
            maxconn 1024
        listen chat
            mode http
            timeout connect 1m
            timeout client 1m
            timeout server 1m
            http-reuse always
            bind 127.0.0.1:{port} {f"ssl crt {rig.pem}" if rig.pem else ""}
            server backend {backend}
    """
    return rig.serve(port, config.rstrip() + "\n", need_program("haproxy"), "-f"), port
