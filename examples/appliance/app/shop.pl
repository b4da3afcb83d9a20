# A shop on PostgreSQL, with nothing but what every Debian host has. Usage: shop.pl PORT
#
# POST /orders stores the request's body, GET /orders lists the orders, and
# GET /healthz answers only if the database has the columns that this program uses.
use strict;
use warnings;
use IO::Socket::INET;

my $order_limit = 4096;
my $list = "SELECT coalesce(json_agg(o), '[]') FROM (SELECT id, item, placed FROM orders ORDER BY id LIMIT %d) o";

# A real shop would sign its customers' sessions with it.
length $ENV{SECRET} or die "SECRET is not set\n";

sub query {
    my ($sql) = @_;
    open my $psql, '-|', qw(psql --no-psqlrc --quiet --tuples-only --no-align --command), $sql or die "psql: $!\n";
    my $rows = do { local $/; <$psql> };
    return close $psql ? (200, $rows) : (500, "the database has failed\n");
}

sub answer {
    my ($client) = @_;
    my ($method, $path) = split ' ', <$client> // '';
    my $length = 0;
    while (my $header = <$client>) {
        last if $header =~ /^\r?\n/;
        $length = $1 if $header =~ /^Content-Length: *(\d+)/i;
    }
    my $request = ($method // '') . ' ' . ($path // '');
    return query(sprintf $list, 0)    if $request eq 'GET /healthz';
    return query(sprintf $list, 1000) if $request eq 'GET /orders' || $request eq 'GET /';
    return (404, "not found\n")       if $request ne 'POST /orders';
    return (400, "an order has at most $order_limit bytes\n") if $length > $order_limit;

    # As hex digits, the customer's text cannot be taken for SQL.
    read $client, my $item, $length;
    my $hex = unpack 'H*', $item;
    return query("INSERT INTO orders (item) VALUES (convert_from(decode('$hex', 'hex'), 'UTF8')) RETURNING id");
}

my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 64, ReuseAddr => 1) or die "listen: $!\n";
$SIG{CHLD} = 'IGNORE';
while (1) {
    my $client = $server->accept or next;
    next if fork // 1;
    $SIG{CHLD} = 'DEFAULT';
    alarm 10;
    my ($status, $body) = answer($client);
    print $client "HTTP/1.0 $status \r\nContent-Length: ", length $body, "\r\n\r\n", $body;
    exit;
}
