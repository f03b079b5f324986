openapi: 3.0.3
info:
  title: Streamer gateway
  version: "1"
  description: |
    Devices check in, fetch the model and send updates and reports here, so that they need no broker credentials.
    Bodies are Arrow IPC, or for updates also JSON, as wire-format.md describes. gateway.md covers setup and limits.

    A gateway keeps nothing between requests, so any request may go to any instance.
    After 429, 503 or a broken connection, send the same request again.
security:
  - token: []
  # A client certificate, or a loopback gateway that has no credentials configured.
  - {}
paths:
  /v1/model:
    get:
      operationId: getModel
      summary: The newest release, or one that a task names
      description: |
        With `wait`, the answer is held until there is a release that is past `after` and does not
        match `If-None-Match`. To resume a download, send `Range` and `If-Range`: 206 continues it,
        and 200 starts a newer release from its first byte. HEAD works too.
      parameters:
        - $ref: "#/components/parameters/Client"
        - {name: after, in: query, description: Give only a higher round than this., schema: {type: integer, format: int64, minimum: -1}}
        - {name: round, in: query, description: "Give this release, or 404 if its topic lacks it. Not with `after`.", schema: {type: integer, format: int64, minimum: 0}}
        - {name: channel, in: query, description: "`stable` has only the releases that were promoted.", schema: {type: string, enum: [latest, stable], default: latest}}
        - $ref: "#/components/parameters/Wait"
        - {name: If-None-Match, in: header, schema: {type: string}}
        - {name: Range, in: header, description: One range of bytes., schema: {type: string}}
        - {name: If-Range, in: header, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Release"}
        "206": {$ref: "#/components/responses/Release"}
        "204": {description: No release is past `after` yet. Ask again.}
        "304": {description: The newest release matches `If-None-Match`.}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "412": {description: The newest release does not match `If-Match`.}
        "416": {description: The range lies outside the release.}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/checkin:
    post:
      operationId: checkIn
      summary: Ask for a task
      description: |
        devices.md describes the answers. With `wait`, the request is held until there is something other
        than a wait. Without it, it is still held for up to 2 seconds while the pipeline has room for the device.
      parameters:
        - $ref: "#/components/parameters/Client"
        - $ref: "#/components/parameters/Wait"
      requestBody:
        description: At most 4,096 bytes.
        content:
          application/json:
            schema:
              type: object
              properties:
                attributes: {type: object, additionalProperties: {}, description: "Text, numbers, bools or nulls, for devices.select.where."}
                only: {type: string, enum: [train, evaluate], description: The one kind of task that the device can do.}
                finished: {type: integer, format: int64, description: The id of the last task if its update or report has been sent.}
                gave_up: {type: integer, format: int64, description: The id of a task that the device will not finish.}
                client_id: {type: string, description: In place of the header.}
      responses:
        "200":
          description: What the device is to do.
          content:
            application/json:
              schema:
                type: object
                required: [task, release]
                additionalProperties: false
                properties:
                  task: {type: string, enum: [train, evaluate, wait, done]}
                  id: {type: integer, format: int64}
                  round: {type: integer, format: int64, description: The round to train for.}
                  release: {type: integer, format: int64, description: "The one to train from or to evaluate, or else the newest."}
                  config: {description: Any JSON., nullable: true}
                  updates: {type: string, enum: [values, deltas, gradients]}
                  as_values: {type: array, items: {type: string}, description: Floating-point variables that are sent as values even so.}
                  secure: {type: boolean, description: "The update must be masked, as secure-protocol.md says."}
                  expires: {type: string, format: date-time}
                  expires_in: {type: number, description: Seconds.}
                  reason: {type: string, enum: [full, resting, where, held_out, lapsed, blocked, capped, stopping, budget, unanswered]}
                  detail: {type: string}
                  retry_after: {type: number, description: Seconds.}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/evaluations:
    post:
      operationId: sendReport
      summary: Report what a device has measured of a release
      description: |
        The body is in the format of an update, with `round` set to the release, `metrics`, perhaps `weight`,
        and no variables. It takes at most 65,536 bytes. A client counts once in an evaluation, so a retry is harmless.
      parameters:
        - $ref: "#/components/parameters/Client"
      requestBody:
        required: true
        content:
          application/vnd.apache.arrow.stream: {schema: {type: string, format: binary}}
          application/json: {schema: {type: object, example: {round: 5, weight: 100, metrics: {accuracy: 0.9}}}}
      responses:
        "202":
          description: Kafka has acknowledged the report. The pipeline has yet to judge it.
          content:
            application/json:
              schema:
                type: object
                required: [topic, partition, offset]
                additionalProperties: false
                properties:
                  topic: {type: string}
                  partition: {type: integer, format: int32}
                  offset: {type: integer, format: int64}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/updates:
    post:
      operationId: sendUpdate
      summary: Send an update in one request
      description: |
        The body is checked whole, and the answer comes once Kafka has acknowledged it. A row may leave
        out `client_id`, and may not name another client. The first bytes tell Arrow, JSON and gzip apart,
        so Content-Type and Content-Encoding are ignored. If a row has neither
        `round` nor `update_id`, the body's hash gives the ids, so the same bytes count once.
      parameters:
        - $ref: "#/components/parameters/Client"
      requestBody:
        required: true
        content:
          application/vnd.apache.arrow.stream: {schema: {type: string, format: binary}}
          application/json: {schema: {oneOf: [{type: object}, {type: array, items: {type: object}}]}}
      responses:
        "202": {$ref: "#/components/responses/Receipt"}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/parts:
    post:
      operationId: sendPart
      summary: Store one part of a large update
      description: |
        Cut the update's bytes into parts of 1 to 983,040 bytes, send them in any order, and keep the
        name that each one gets. After an interruption, send only those that have no name yet.
        Parts are kept for a day, and count for nothing until `/v1/uploads` joins them.
      parameters:
        - $ref: "#/components/parameters/Client"
      requestBody:
        required: true
        content:
          application/octet-stream: {schema: {type: string, format: binary, maxLength: 983040}}
      responses:
        "201":
          description: Kafka has acknowledged the part.
          content:
            application/json:
              schema:
                type: object
                required: [part]
                additionalProperties: false
                properties:
                  part: {type: string, example: 2-118}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/uploads:
    post:
      operationId: joinParts
      summary: Join stored parts and send them as an update
      description: |
        Acts as `/v1/updates` on the joined bytes, which takes time in proportion to their size.
        410 means that a part has expired or is another client's: start the upload again.
      parameters:
        - $ref: "#/components/parameters/Client"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [parts, size, sha256]
              additionalProperties: false
              properties:
                parts: {type: array, minItems: 1, maxItems: 65536, items: {type: string}, description: In the update's order.}
                size: {type: integer, format: int64, minimum: 1, description: Bytes in the whole update.}
                sha256: {type: string, pattern: "^[0-9a-fA-F]{64}$", description: Of the whole update.}
      responses:
        "202": {$ref: "#/components/responses/Receipt"}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "410": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/receipts/{receipt}:
    get:
      operationId: getFate
      summary: What became of an update
      description: Another client's receipt gives 404, as does one whose record retention has removed.
      parameters:
        - $ref: "#/components/parameters/Client"
        - {name: receipt, in: path, required: true, schema: {type: string, example: 2-4711}}
        - {name: row, in: query, description: Which row of a body that had several., schema: {type: integer, minimum: 0, default: 0}}
      responses:
        "200":
          description: The update's fate so far.
          content:
            application/json:
              schema:
                type: object
                required: [status]
                additionalProperties: false
                properties:
                  status:
                    type: string
                    enum: [waiting, counted, rejected, unknown]
                    description: |
                      `counted` is final. So is `rejected`, unless the pipeline crashes before its next commit
                      and judges the update again. `unknown` means too long ago to tell.
                  round: {type: integer, format: int64, description: "The round that it counted in, or if rejected the one that it was for."}
                  reason: {type: string, description: "A reason from wire-format.md, `abandoned` or `masked` if its round was, or `before_start` if it lies before source.start."}
                  detail: {type: string}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /healthz:
    get:
      operationId: getHealth
      summary: Whether this instance can reach Kafka and check some credential
      security: []
      responses:
        "204": {description: It can.}
        "503": {$ref: "#/components/responses/Later"}
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      bearerFormat: JWT
      description: |
        Printed by `streamer token CONFIG --client ID`, or signed by the config's `gateway.issuer`.
        A 401 names its cause in `detail`. A token gets 503 while the issuer's keys are needed and cannot be read.
  parameters:
    Wait: {name: wait, in: query, description: Seconds to wait. More than 300 counts as 300., schema: {type: number, minimum: 0, default: 0}}
    Client:
      name: Streamer-Client
      in: header
      description: |
        The client's id, percent-encoded. With a credential it is optional and must agree. A gateway
        with no credentials configured takes it on trust, and without it takes the rows' `client_id`.
      schema: {type: string}
  responses:
    Release:
      description: The release, or the range of it that was asked for.
      headers:
        ETag: {required: true, description: The same from every instance., schema: {type: string}}
        Streamer-Round: {required: true, schema: {type: integer, format: int64}}
      content:
        application/vnd.apache.arrow.stream: {schema: {type: string, format: binary}}
        application/json:
          schema: {type: object, description: "If the topic sink has `format: json`."}
    Receipt:
      description: Kafka has acknowledged the update. The pipeline has yet to judge it.
      headers:
        Location: {required: true, description: Where to ask for its fate., schema: {type: string}}
      content:
        application/json:
          schema:
            type: object
            required: [receipt, topic, partition, offset]
            additionalProperties: false
            properties:
              receipt: {type: string, description: "Partition and offset, joined by a hyphen.", example: 2-4711}
              topic: {type: string}
              partition: {type: integer, format: int32}
              offset: {type: integer, format: int64}
    Error:
      description: The request is refused, and would be again.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Later:
      description: Over a rate limit (429), or busy, stopping or cut off from Kafka or the tokens' issuer (503).
      headers:
        Retry-After: {required: true, description: Seconds., schema: {type: integer, minimum: 1}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
  schemas:
    Error:
      type: object
      required: [reason, detail]
      additionalProperties: false
      properties:
        reason:
          type: string
          enum:
            - malformed     # 400
            - schema        # 400
            - non_finite    # 400
            - bad_weight    # 400
            - bad_request   # 400
            - unauthorized  # 401
            - forbidden     # 403
            - not_found     # 404
            - part_gone     # 410
            - too_large     # 413
            - rate_limited  # 429
            - unavailable   # 503
        detail: {type: string}
