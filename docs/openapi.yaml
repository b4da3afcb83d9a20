openapi: 3.1.0
info:
  title: holdfast control socket
  version: "1"
  description: >-
    HTTP on the Unix socket /run/holdfast/control.sock, for root and the user that
    holdfast runs as. Fields, states and codes are only ever added. Every answer but
    200 is a Problem, also 404 for an unknown path and 405 for a wrong method.
servers:
  - url: http://localhost
paths:
  /v1/status:
    get:
      operationId: status
      summary: What runs, and what has failed
      responses:
        "200":
          description: The same as holdfast status --json
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /v1/check:
    get:
      operationId: check
      summary: What needs attention
      responses:
        "200":
          description: The same as holdfast check --json, whatever it finds
          content: {application/json: {schema: {$ref: "#/components/schemas/Check"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /v1/converge:
    post:
      operationId: converge
      summary: Converge now, even to a change that was undone before
      responses: &converged
        "200":
          description: The host is equal to the release
          content: {application/json: {schema: {$ref: "#/components/schemas/Result"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409":
          description: It could not be applied and the old values stand, or holdfast is paused
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "413":
          description: The body is larger than 1 MiB
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "503":
          description: The supervisor is stopping or standing aside; ask again
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
  /v1/state:
    patch:
      operationId: setState
      summary: Change values in state.env and converge, all or nothing
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              minProperties: 1
              propertyNames: {pattern: "^[A-Z][A-Z0-9_]*$"}
              additionalProperties: {type: string}
            example: {DOMAIN: example.org}
      responses: *converged
  /v1/failures/{revision}:
    get:
      operationId: failure
      summary: Why a change was not applied
      parameters:
        - {name: revision, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: What the 409 said, and when
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404":
          description: The history does not hold it, or no longer does
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "500":
          description: The history cannot be read
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
components:
  responses:
    BadRequest:
      description: A malformed body, or a query
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Forbidden:
      description: The peer is another user
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Problem:
      type: object
      required: [error]
      properties:
        error: {type: string, description: "The reason. It never quotes a secret or an override."}
        next: {type: string, description: What to do about it}
        revision: {type: string, description: "For /v1/failures. Absent if nothing was tried, or the history cannot be written."}
        time: {type: string, format: date-time}
    Findings:
      type: array
      items:
        type: object
        required: [severity, code, message]
        properties:
          severity: {enum: [info, warning, error]}
          code: {type: string}
          message: {type: string}
          next: {type: string}
    Check:
      type: object
      required: [ok, findings]
      properties:
        ok: {type: boolean, description: False if a finding is an error}
        findings: {$ref: "#/components/schemas/Findings"}
    Result:
      type: object
      required: [release, changes, actions, findings, undone]
      properties:
        release: {type: string}
        changes:
          type: array
          items:
            type: object
            required: [surface, path, op, drift]
            properties:
              surface: {type: string, description: "Empty for holdfast's own files, such as state.env"}
              path: {type: string}
              op: {type: string, examples: [create, update, remove, restore]}
              drift: {type: boolean}
        actions: {type: array, items: {type: string}}
        findings: {$ref: "#/components/schemas/Findings"}
        undone: {type: boolean}
        differences: {type: array, items: {type: string}, description: What an undo or a rollback has not put back}
    Status:
      type: object
      required: [running, selected, known_good, previous_good, pinned, hold, versions, failed, findings]
      properties:
        running: {type: boolean}
        supervisor: {$ref: "#/components/schemas/Supervisor"}
        selected: {type: string}
        known_good: {type: string}
        previous_good: {type: string}
        unproven: {type: string, description: A version whose trial ended while excused health checks still failed}
        pinned: {type: string}
        hold: {type: boolean}
        paused_until: {type: string, format: date-time}
        versions: {type: array, items: {type: string}, description: Newest first}
        failed:
          type: array
          description: Newest first, retired versions too
          items:
            type: object
            required: [version, reason, time]
            properties:
              version: {type: string}
              reason: {type: string}
              time: {type: string, format: date-time}
        findings: {$ref: "#/components/schemas/Findings"}
    Supervisor:
      type: object
      required: [pid, version, started, state, on_trial, findings]
      properties:
        pid: {type: integer}
        version: {type: string}
        started: {type: string, format: date-time}
        state: {type: string, examples: [starting, rebooting, trial, good, unhealthy, unproven, blocked, failed, paused]}
        on_trial: {type: boolean}
        unproven: {type: boolean}
        marked_failed: {type: boolean, description: The version runs although it has failed or is revoked}
        unhealthy: {type: string, description: "The health checks that failed when they last ran, and why"}
        doing: {type: string, description: The step that a slow converge is at}
        doing_since: {type: string, format: date-time}
        reason: {type: string, description: Why it is blocked or has failed}
        next: {type: string}
        trial_ends: {type: string, format: date-time}
        release: {type: string}
        last_converge:
          type: object
          required: [time, result, changes, drift]
          properties:
            time: {type: string, format: date-time}
            result: {type: string, examples: [unchanged, changed, failed, undone]}
            changes: {type: integer}
            drift: {type: integer}
        feed:
          type: object
          properties:
            serial: {type: integer, description: That of the index which was read}
            read: {type: string, format: date-time}
            expires: {type: string, format: date-time}
            error: {type: string}
            next: {type: string}
            waiting: {type: string, description: A version that is to be taken or rolled back from}
            why: {type: string, examples: [paused, held, trial, window, rollout, waves]}
            channel: {type: string}
            downloading: {type: string, description: The version that is being downloaded}
        findings: {$ref: "#/components/schemas/Findings"}
