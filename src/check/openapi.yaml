openapi: 3.1.0
info:
  title: proxgate validation service
  version: "1"
  description: Judges Cluster API manifests for Proxmox as the API server and the admission webhook would on create.
paths:
  /v1/check:
    post:
      operationId: check
      summary: Judge manifests
      description: >-
        The body is read as one file, whatever its content type. Its objects are each other's facts, and nothing else is
        consulted, dialled or kept.
      requestBody:
        required: true
        content:
          application/yaml:
            schema: { type: string, description: "YAML documents, each an object or a List." }
          application/json:
            schema: { type: object, description: An object or a List. }
      responses:
        "200":
          description: Everything was read. The manifests pass unless a finding has the level `deny`.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Report" }
        "400":
          description: The body is empty, or part of it cannot be read. The rest was judged.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Report" }
        "413":
          description: The body is larger than 7 MiB.
        "429":
          description: Too many requests are waiting. Try again.
        "503":
          description: There was no verdict within 10 seconds.
  /v1/openapi.json:
    get:
      operationId: openapi
      summary: This document
      responses:
        "200":
          description: This document.
          content:
            application/json:
              schema: { type: object }
components:
  schemas:
    Report:
      type: object
      required: [findings]
      properties:
        findings:
          type: array
          items: { $ref: "#/components/schemas/Finding" }
        truncated:
          type: boolean
          description: Present and true when there were more findings than a report holds.
        notes:
          type: array
          items: { type: string }
          description: Present when objects were left unchecked, such as those that SOPS has encrypted.
    Finding:
      type: object
      required: [rule, level, kind, namespace, name, field, message, hint, file, line, column]
      properties:
        rule:
          type: string
          description: A name from `proxgate rules`.
        level: { type: string, enum: [deny, warn] }
        kind: { type: string, description: Empty for what could not be read. }
        namespace: { type: string, description: Empty for a cluster-scoped object. }
        name: { type: string }
        field: { type: string, description: "The path in the object's own API version, like `spec.dnsServers[0]`." }
        message: { type: string }
        hint: { type: string, description: What to do about it. May be empty. }
        file: { type: string, description: "Always `<request>` here." }
        line: { type: integer, minimum: 1 }
        column: { type: integer, minimum: 1, description: Counted in characters. }
