table inet edge {
	# This set is filled while the host runs. holdfast keeps the elements that are added.
	set banned {
		type ipv4_addr
		flags dynamic, timeout
		timeout 1h
	}

	chain input {
		type filter hook input priority filter; policy drop;
		iifname "lo" counter accept
		ip saddr @banned drop
		ct state established,related accept
		meta l4proto { icmp, ipv6-icmp } accept
		udp dport { 68, 546 } accept # DHCP's answers
		tcp dport { {{SSH_PORT}}, {{HTTP_PORT}} } accept
	}
}
