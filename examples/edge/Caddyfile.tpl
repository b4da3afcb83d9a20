:{{HTTP_PORT}} {
	header X-Site {{DOMAIN}}

	# Answers with this file's hash, so you can ask a host which configuration it runs.
	handle /.well-known/config-sha {
		respond "__CADDY_SHA__"
	}

	handle {
		reverse_proxy 127.0.0.1:{{APP_PORT}}
	}
}

import /etc/caddy/conf.d/*.caddy
