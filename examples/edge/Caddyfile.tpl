:{{HTTP_PORT}} {
	header X-Site {{DOMAIN}}

	# The canary: ask any host which configuration it is really running.
	handle /.well-known/config-sha {
		respond "__CADDY_SHA__"
	}

	handle {
		reverse_proxy 127.0.0.1:{{APP_PORT}}
	}
}

import /etc/caddy/conf.d/*.caddy
