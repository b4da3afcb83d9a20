openapi: 3.1.0
info:
  title: holdfast-fleet
  version: "1"
  description: >
    Routes and fields are only ever added. Every refusal has the body `Refusal`: 400 malformed, 401 no or a wrong credential,
    403 not allowed, 404 no such thing, 409 in conflict, 413 too large, 429 too many wrong credentials, 503 busy or no database.
    `x-role` is the least role that a route's token needs.
security: [{token: []}]
paths:
  /healthz:
    get:
      summary: Whether the server can use its database
      security: []
      responses: {"200": {description: It can}, default: {$ref: "#/components/responses/Refused"}}
  /feed/{file}:
    get:
      summary: A file of the feed, if that is a directory. An open feed needs no credential.
      security: [{host: []}, {invitation: []}, {besideAProxy: []}, {}]
      parameters: [{name: file, in: path, required: true, schema: {type: string, examples: [stable.index]}}]
      responses: {"200": {description: The file. Ranges are supported.}, default: {$ref: "#/components/responses/Refused"}}
  /metrics:
    get:
      summary: Metrics, in Prometheus's text format
      x-role: viewer
      responses: {"200": {description: The metrics}, default: {$ref: "#/components/responses/Refused"}}
  /openapi.yaml:
    get:
      summary: This file
      x-role: viewer
      responses: {"200": {description: This file}, default: {$ref: "#/components/responses/Refused"}}
  /api/v1/enrol:
    post:
      summary: Trade an invitation's secret for a host's credential. The same request again gets the same answer.
      security: []
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Enrolment"}}}}
      responses:
        "200": {description: Enrolled, content: {application/json: {schema: {type: object, properties: {name: {type: string}}}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/report:
    post:
      summary: Say how one host stands, and ask for a place in a wave. At most 256 KiB.
      security: [{host: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}}
      responses:
        "200": {description: The report and its events are stored, content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/packages:
    post:
      summary: List one host's packages, when an answer has asked for them. At most 2 MiB.
      security: [{host: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/PackageList"}}}}
      responses: {"200": {$ref: "#/components/responses/Done"}, default: {$ref: "#/components/responses/Refused"}}
    get:
      summary: The names of all packages that some hosts have. It is 404 if no host matches, or none has reported its packages.
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/Selector"}]
      responses:
        "200": {description: The names, content: {application/json: {schema: {$ref: "#/components/schemas/PackageNames"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/hosts:
    get:
      summary: One page of hosts, by name
      x-role: viewer
      parameters:
        - {name: q, in: query, schema: {type: string}, description: "Text in the name, labels, version, state, note or serial number, or the whole of another fact. K=V matches only a whole label."}
        - {name: state, in: query, schema: {type: string}}
        - {name: version, in: query, schema: {type: string}}
        - {name: channel, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/Selector"}
        - {name: package, in: query, schema: {type: string, examples: ["openssl<3.0.17-1"]}, description: "A package, and perhaps one of < <= = != >= > and a version"}
        - {name: packages_unknown, in: query, schema: {type: boolean}, description: Only the hosts that a search for a package leaves out}
        - {name: attention, in: query, schema: {type: boolean}}
        - {name: reboot_due, in: query, schema: {type: boolean}}
        - {name: after, in: query, schema: {type: string}, description: The last name on the page before}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200": {description: Hosts, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Host"}}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/hosts/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: One host, with its last report and its history
      x-role: viewer
      responses:
        "200": {description: The host, content: {application/json: {schema: {$ref: "#/components/schemas/HostDetail"}}}}
        default: {$ref: "#/components/responses/Refused"}
    delete:
      summary: Forget a host
      x-role: operator
      responses:
        "200": {description: What the host could read, content: {application/json: {schema: {$ref: "#/components/schemas/Exposure"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/hosts/{name}/packages:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: A host's packages, by name. It is 404 if they are not known.
      x-role: viewer
      responses:
        "200": {description: The packages, content: {application/json: {schema: {$ref: "#/components/schemas/PackageList"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/hosts/{name}/sbom:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: The same as CycloneDX 1.6
      x-role: viewer
      responses:
        "200": {description: The bill of materials, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/hosts/{name}/labels:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Set and remove some of a host's labels
      x-role: operator
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Relabelling"}}}}
      responses:
        "200": {description: All its labels, content: {application/json: {schema: {$ref: "#/components/schemas/Labels"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/hosts/{name}/rename:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Give a host another name on the server. It is 409 if another host has that name.
      x-role: operator
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Renaming"}}}}
      responses: {"200": {$ref: "#/components/responses/Done"}, default: {$ref: "#/components/responses/Refused"}}
  /api/v1/rollouts:
    get:
      summary: The rollouts, the newest first
      x-role: viewer
      responses:
        "200": {description: Rollouts, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Rollout"}}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/rollouts/{channel}/{version}:
    get:
      summary: One rollout, with the hosts that have not passed, grouped by reason
      x-role: viewer
      parameters: [{name: channel, in: path, required: true, schema: {type: string}}, {$ref: "#/components/parameters/Version"}]
      responses:
        "200": {description: The rollout, content: {application/json: {schema: {$ref: "#/components/schemas/RolloutDetail"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/halt/{version}:
    post:
      summary: Admit no more hosts
      x-role: operator
      parameters: [{$ref: "#/components/parameters/Version"}, {$ref: "#/components/parameters/Channel"}]
      responses: {"200": {$ref: "#/components/responses/Done"}, default: {$ref: "#/components/responses/Refused"}}
  /api/v1/resume/{version}:
    post:
      summary: Go on, and forgive the failures so far
      x-role: operator
      parameters: [{$ref: "#/components/parameters/Version"}, {$ref: "#/components/parameters/Channel"}]
      responses: {"200": {$ref: "#/components/responses/Done"}, default: {$ref: "#/components/responses/Refused"}}
  /api/v1/orders:
    get:
      summary: One page of orders, the newest first
      x-role: viewer
      parameters:
        - {name: id, in: query, schema: {type: string}, description: "Up to 1,000 ids with commas between them, in place of the other parameters"}
        - {name: host, in: query, schema: {type: string}}
        - {name: label, in: query, schema: {type: string}, description: A selector of hosts}
        - {name: open, in: query, schema: {type: boolean}, description: Only those that are waiting or sent}
        - {name: before, in: query, schema: {type: integer}, description: The last id on the page before}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200": {$ref: "#/components/responses/Orders"}
        default: {$ref: "#/components/responses/Refused"}
    post:
      summary: Give orders. At most 1 MiB.
      description: >
        If one is malformed, wrongly signed or for no host, none is stored. One that its host cannot take is stored
        as refused. An unsigned order that repeats the host's last open one gets that one as its answer.
      x-role: operator
      requestBody: {required: true, content: {application/json: {schema: {type: array, maxItems: 200, items: {$ref: "#/components/schemas/NewOrder"}}}}}
      responses:
        "200": {$ref: "#/components/responses/Orders"}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/orders/{id}:
    delete:
      summary: Cancel an order. Once it has been sent, the answer is 409.
      x-role: operator
      parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
      responses:
        "200": {description: The order, content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/recipients:
    get:
      summary: The recipients of up to 1,000 hosts, by name, with what else a signed order names
      x-role: viewer
      parameters:
        - {name: host, in: query, schema: {type: string}}
        - {name: label, in: query, schema: {type: string}, description: A selector of hosts}
        - {name: after, in: query, schema: {type: string}, description: The last name on the page before}
      responses:
        "200": {description: Recipients, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Recipient"}}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/log:
    get:
      summary: Who did what, the newest first
      x-role: viewer
      parameters: [{name: before, in: query, schema: {type: integer}, description: The last id on the page before}, {$ref: "#/components/parameters/Limit"}]
      responses:
        "200": {description: Entries, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Entry"}}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/tokens:
    get:
      summary: The tokens, without their secrets
      x-role: operator
      responses:
        "200": {description: Tokens, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}}}
        default: {$ref: "#/components/responses/Refused"}
    post:
      summary: Create a token, from a role and perhaps a name
      x-role: operator
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
      responses:
        "200": {description: The token, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/tokens/{name}:
    delete:
      summary: Revoke a token, and end its logins
      x-role: operator
      parameters: [{$ref: "#/components/parameters/Name"}]
      responses: {"200": {$ref: "#/components/responses/Done"}, default: {$ref: "#/components/responses/Refused"}}
  /api/v1/invitations:
    get:
      summary: The invitations that can still be used
      x-role: operator
      responses:
        "200": {description: Invitations, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Invitation"}}}}}
        default: {$ref: "#/components/responses/Refused"}
    post:
      summary: Make an invitation
      x-role: operator
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Invite"}}}}
      responses:
        "200": {description: The invitation, content: {application/json: {schema: {$ref: "#/components/schemas/Invitation"}}}}
        default: {$ref: "#/components/responses/Refused"}
  /api/v1/invitations/{id}:
    delete:
      summary: Revoke an invitation
      x-role: operator
      parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
      responses: {"200": {$ref: "#/components/responses/Done"}, default: {$ref: "#/components/responses/Refused"}}
webhooks:
  notice:
    post:
      summary: A rollout has halted, hosts need attention, or an index expires. It is sent until the answer is 2xx, for up to a day.
      security: []
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Notice"}}}}
      responses: {"200": {description: Taken}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: From holdfast-fleet token create}
    host: {type: http, scheme: bearer, description: The credential with which the host enrolled}
    invitation: {type: http, scheme: bearer, description: The secret of an invitation that can still be used}
    besideAProxy: {type: apiKey, in: header, name: Holdfast-Credential, description: "Either of those two, if Authorization is for a proxy"}
  parameters:
    Name: {name: name, in: path, required: true, schema: {type: string}}
    Version: {name: version, in: path, required: true, schema: {type: string}}
    Channel: {name: channel, in: query, schema: {type: string}, description: "Without it, every channel that has the version"}
    Selector: {name: label, in: query, schema: {type: string, examples: ["customer=acme,model!=v1"]}, description: "Terms K=V or K!=V, which must all hold"}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, default: 1000}, description: "At most 1,000 are returned"}
  responses:
    Done: {description: Done, content: {application/json: {schema: {type: object}}}}
    Orders: {description: Orders, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Order"}}}}}
    Refused: {description: Refused, content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}}
  schemas:
    Time: {type: string, format: date-time}
    Labels: {type: object, additionalProperties: {type: string}}
    Refusal:
      type: object
      properties:
        error: {type: string}
        serial: {type: integer, description: "For a replayed report, the last serial that was accepted"}
    Enrolment:
      type: object
      required: [secret, credential]
      properties:
        secret: {type: string}
        credential: {type: string, minLength: 26, description: "Random, and chosen by the host"}
        previous: {type: string, description: "The host's earlier credential, whose name and history it keeps"}
        name: {type: string}
        machine: {type: string}
        rename: {type: boolean, description: "The name replaces that of the earlier credential. If another host has it, the answer is 409."}
    Status:
      type: object
      properties:
        version: {type: string}
        selected: {type: string, description: A version that is about to run}
        state: {type: string, examples: [starting, rebooting, trial, good, unhealthy, unproven, blocked, failed, paused, stopped]}
        reason: {type: string}
        on_trial: {type: boolean}
        applied: {type: boolean}
        unhealthy: {type: string}
        failed:
          type: array
          maxItems: 20
          items: {type: object, properties: {version: {type: string}, reason: {type: string}, cause: {type: string}, past: {type: boolean}}}
        feed: {type: object, properties: {serial: {type: integer}, waiting: {type: string}, why: {type: string}, stuck: {type: boolean}}}
        findings:
          type: array
          maxItems: 100
          items: {type: object, properties: {severity: {type: string}, code: {type: string}, message: {type: string}, next: {type: string}}}
        program: {type: string}
        recipient: {type: string}
        facts: {$ref: "#/components/schemas/Facts"}
        takes_orders: {type: boolean, description: The host's program knows orders}
        held: {type: boolean, description: The host takes no new release in waves}
    Facts:
      type: object
      properties:
        machine_id: {type: string}
        serial_number: {type: string}
        model: {type: string}
        addresses: {type: array, maxItems: 32, items: {type: string}}
        os: {type: string, description: PRETTY_NAME of os-release}
        os_id: {type: string}
        os_version: {type: string}
        kernel: {type: string}
        packages:
          type: string
          description: >
            The SHA-256 of the host's packages. Each is its five fields, empty or not, with a space
            between each two. Those are sorted by their bytes, and joined by newlines.
        no_packages: {type: string, description: Why the host has no list to send}
    PackageList:
      type: object
      properties:
        packages:
          type: array
          minItems: 1
          maxItems: 10000
          items:
            type: object
            required: [name, version]
            properties: {name: {type: string}, version: {type: string}, arch: {type: string}, source: {type: string}, source_version: {type: string}}
    PackageNames:
      type: object
      properties:
        names: {type: array, items: {type: string}}
        hosts: {type: integer, description: The hosts that match}
        unknown: {type: integer, description: Those of them whose packages are not known}
    Relabelling:
      type: object
      properties: {set: {$ref: "#/components/schemas/Labels"}, remove: {type: array, items: {type: string}}}
    Renaming:
      type: object
      required: [name]
      properties: {name: {type: string}}
    Report:
      type: object
      allOf: [{$ref: "#/components/schemas/Status"}]
      required: [host, serial, interval, state]
      properties:
        host: {type: string}
        serial: {type: integer, description: Above that of the host's last report}
        machine: {type: string}
        boot: {type: string}
        interval: {type: number, description: Seconds until the next report}
        events: {type: array, maxItems: 100, items: {$ref: "#/components/schemas/Event"}}
        ask: {type: object, properties: {version: {type: string}, downloaded: {type: boolean}, undelivered: {type: boolean}, by_hand: {type: boolean}}}
        result:
          type: object
          description: How the last order ended. It is sent until a report with it is answered.
          properties:
            ticket: {type: string}
            state: {enum: [done, failed, refused]}
            message: {type: string}
            version: {type: string, description: "The version that a retry tries again, or that the report's evidence is of"}
        ready: {type: boolean, description: The host asks for its next order}
        evidence: {$ref: "#/components/schemas/Evidence"}
        secrets: {$ref: "#/components/schemas/Secrets"}
    Evidence:
      type: object
      description: What a host has kept of a failure. At most 64 KiB.
      properties:
        version: {type: string}
        time: {$ref: "#/components/schemas/Time"}
        reason: {type: string}
        shared: {type: boolean, description: The release has share_evidence}
        logs:
          type: array
          items:
            type: object
            properties:
              kind: {type: string, examples: [command, unit, container]}
              name: {type: string}
              failed: {type: boolean}
              lines: {type: array, items: {type: string}}
              cut: {type: boolean, description: Earlier lines are left out}
              missing: {type: string, description: Why the lines could not be read}
    NewOrder:
      type: object
      required: [host]
      properties:
        host: {type: string}
        signed: {type: string, description: "The order's file, whose format the manual's page on orders gives"}
        kind: {enum: [retry, hold, unhold], description: For an order that is not signed}
        lifetime_seconds: {type: number, description: "For an order that is not signed, how long it waits; at most 30 days"}
    Order:
      type: object
      properties:
        id: {type: integer}
        host: {type: string}
        kind: {type: string, examples: [retry, hold, unhold, set, rollback, data restore, data remove, move, grant, why]}
        what: {type: string, description: "The kind with its arguments, but with no value"}
        state: {enum: [waiting, sent, done, failed, refused, expired, cancelled]}
        message: {type: string, description: What came of it}
        version: {type: string, description: "The one that it rolls back from, tries again or tells of"}
        recipient: {type: string, description: The one that it was signed for}
        who: {type: string}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}
        ended: {$ref: "#/components/schemas/Time"}
    Recipient:
      type: object
      properties:
        host: {type: string}
        recipient: {type: string, description: Empty until the host has reported}
        machine: {type: string}
        version: {type: string}
        cloned: {type: boolean}
        shared_with: {$ref: "#/components/schemas/SharedWith"}
    SharedWith: {type: array, maxItems: 10, items: {type: string}, description: The first few other hosts that have the same recipient}
    Exposure:
      type: object
      description: It has no secrets if the host never named them.
      properties:
        recipient: {type: string}
        shared_with: {$ref: "#/components/schemas/SharedWith"}
        secrets: {$ref: "#/components/schemas/Secrets"}
    Secrets:
      type: object
      description: The names of the secrets that a host can read, and never their content
      properties:
        files: {type: array, items: {type: string}, description: Encrypted files of its releases}
        keys: {type: array, items: {type: string}, description: Its own secrets}
        identities: {type: array, items: {type: string}, description: The recipient of each identity that it has besides its own}
        more: {type: boolean, description: Names are left out}
    Event:
      type: object
      properties: {id: {type: integer}, time: {$ref: "#/components/schemas/Time"}, kind: {type: string}, version: {type: string}, message: {type: string}}
    Answer:
      type: object
      properties:
        admitted: {type: boolean}
        why: {type: string}
        next: {type: number, description: Seconds within which to report again}
        send_packages: {type: boolean, description: The server has no list with the hash in the report's facts}
        order:
          type: object
          description: The host's oldest open order, if it was ready for one
          properties: {ticket: {type: string}, kind: {type: string}, signed: {type: string}}
    Host:
      type: object
      properties:
        name: {type: string}
        version: {type: string}
        state: {type: string, description: "The host's own, or enrolled before its first report, or silent"}
        last_seen: {$ref: "#/components/schemas/Time"}
        channel: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        note: {type: string}
        attention: {type: boolean}
        cloned: {type: boolean}
        serial_number: {type: string}
        reboot_due: {type: boolean, description: A change takes effect only once the host has rebooted}
        package_versions: {type: array, items: {type: string}, description: Those that a search for a package has found on it}
    HostDetail:
      type: object
      allOf: [{$ref: "#/components/schemas/Host"}]
      properties:
        enrolled: {$ref: "#/components/schemas/Time"}
        report: {$ref: "#/components/schemas/Status"}
        packages: {type: integer, description: How many it has}
        no_packages: {type: string, description: Why that is not known}
        rollouts:
          type: array
          items:
            type: object
            properties:
              channel: {type: string}
              version: {type: string}
              wave: {type: integer}
              stage: {enum: [downloading, trial, passed, failed, excused, unproven]}
              reason: {type: string}
              since: {$ref: "#/components/schemas/Time"}
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        orders: {type: array, maxItems: 10, items: {$ref: "#/components/schemas/Order"}}
        evidence: {type: array, items: {$ref: "#/components/schemas/Evidence"}}
    Tally:
      type: object
      properties: {downloading: {type: integer}, on_trial: {type: integer}, passed: {type: integer}, failed: {type: integer}, excused: {type: integer}, unproven: {type: integer}}
    Rollout:
      type: object
      allOf: [{$ref: "#/components/schemas/Tally"}]
      properties:
        version: {type: string}
        channel: {type: string}
        state: {enum: [running, halted, complete]}
        reason: {type: string, description: "Why it halted, or what it waits for"}
        admitted: {type: integer, description: Hosts that hold a place. An excused host holds none.}
        hosts: {type: integer, description: The hosts that it is for and that reported in the last day}
        only: {type: string, description: The selector of the hosts that it is for}
        apart: {type: string, description: The label by which it keeps hosts apart}
        wave: {type: integer, description: "The open wave, counted from 1"}
        waves:
          type: array
          items: {type: object, allOf: [{$ref: "#/components/schemas/Tally"}], properties: {plan: {type: string}, size: {type: integer}}}
        tolerate: {type: string}
        bake_seconds: {type: integer}
        deadline_seconds: {type: integer}
        started: {$ref: "#/components/schemas/Time"}
        ended: {type: boolean, description: "The release was revoked, dropped, or given a percentage in place of its waves"}
        revoked: {type: boolean, description: The release was revoked}
        superseded_by: {type: string, description: "For one that has halted, a later version that has been let out to all of its hosts"}
        resumed: {$ref: "#/components/schemas/Time"}
        forgiven: {type: integer, description: "Hosts that had failed when it was last resumed, and no longer count"}
    Groups:
      type: array
      items:
        type: object
        properties:
          reason: {type: string}
          hosts: {type: integer}
          names: {type: array, items: {type: string}}
          evidence:
            description: That of one of the hosts. The webhook gets none.
            allOf: [{$ref: "#/components/schemas/Evidence"}]
            properties: {host: {type: string}}
    RolloutDetail:
      type: object
      allOf: [{$ref: "#/components/schemas/Rollout"}]
      properties:
        failures: {$ref: "#/components/schemas/Groups"}
        excuses: {$ref: "#/components/schemas/Groups"}
        unproven_hosts: {$ref: "#/components/schemas/Groups"}
        kept_back: {$ref: "#/components/schemas/Groups"}
        underway: {$ref: "#/components/schemas/Groups"}
    Notice:
      type: object
      allOf: [{$ref: "#/components/schemas/Rollout"}]
      properties:
        id: {type: integer, description: The same if the notice is sent again}
        event: {enum: [halt, attention, expiring, expired], description: Only a halt has the fields of a rollout and failures}
        attention: {type: object, properties: {hosts: {type: integer}, groups: {$ref: "#/components/schemas/Groups"}}}
        index: {type: object, properties: {channel: {type: string}, expires: {$ref: "#/components/schemas/Time"}}}
        time: {$ref: "#/components/schemas/Time"}
        text: {type: string}
        failures: {$ref: "#/components/schemas/Groups"}
    Entry:
      type: object
      properties: {id: {type: integer}, time: {$ref: "#/components/schemas/Time"}, who: {type: string}, action: {type: string}, subject: {type: string}}
    Token:
      type: object
      properties:
        name: {type: string}
        role: {enum: [viewer, operator]}
        created: {$ref: "#/components/schemas/Time"}
        token: {type: string, description: "The secret, given only when it is made"}
    Invite:
      type: object
      required: [url, channel, uses, lifetime_seconds]
      properties:
        url: {type: string}
        channel: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        uses: {type: integer}
        lifetime_seconds: {type: number, description: How long it can be used}
        feed_url: {type: string}
        values: {type: object, additionalProperties: {type: string}, description: "The hosts' first values. They go into the invitation, and are not stored."}
        ca: {type: string}
    Invitation:
      type: object
      properties:
        id: {type: integer}
        channel: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        uses: {type: integer}
        used: {type: integer}
        expires: {$ref: "#/components/schemas/Time"}
        invitation: {type: string, description: "The line for holdfast enrol, given only when it is made"}
