# Generated from the types in crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: streamjobs.slatemill.dev
spec:
  group: slatemill.dev
  names:
    categories:
    - slatemill
    kind: StreamJob
    plural: streamjobs
    shortNames:
    - sj
    singular: streamjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.workers
      name: Workers
      type: integer
    - jsonPath: .status.lag
      name: Lag
      type: string
    - jsonPath: .status.eventsPerSecond
      name: Rate
      type: integer
    - jsonPath: .status.checkpoint.time
      name: Checkpoint
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A MapUpdate job: streams of events that update one slate per key, exactly once."
        properties:
          spec:
            description: A graph of sources, maps, updaters and sinks, joined by named streams.
            properties:
              after:
                description: MapReduceJobs in this namespace that must complete first. Their TTL waits for this job to start.
                items:
                  type: string
                maxItems: 64
                type: array
              autoscale:
                description: Lets the job set its own number of workers, in place of `workers`.
                nullable: true
                properties:
                  max:
                    description: The most.
                    format: uint32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  min:
                    default: 1
                    description: The fewest, while the job runs.
                    format: uint32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                required:
                - max
                type: object
                x-kubernetes-validations:
                - message: min cannot exceed max
                  rule: self.min <= self.max
              checkpointInterval:
                description: "How often changes are committed and sinks publish. A waiting HTTP post brings a checkpoint forward. Default: 5s,\nand up to 20s while only a trickle of events comes and the state is in a bucket."
                maxLength: 32
                nullable: true
                pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                type: string
              code:
                description: An archive that is unpacked into each function's working folder.
                nullable: true
                properties:
                  path:
                    description: A tar archive, which may be compressed, named as an input is. `--code DIR` makes and stores one.
                    maxLength: 2048
                    minLength: 1
                    type: string
                required:
                - path
                type: object
              delivery:
                default: exactlyOnce
                description: How often an event may take effect.
                enum:
                - exactlyOnce
                - atMostOnce
                type: string
              env:
                description: Environment variables, as in a container. `$(NAME)` in a path is taken from here.
                items:
                  description: EnvVar represents an environment variable present in a Container.
                  properties:
                    name:
                      description: Name of the environment variable. Must be a C_IDENTIFIER.
                      type: string
                    value:
                      description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                      type: string
                    valueFrom:
                      description: Source for the environment variable's value. Cannot be used if value is not empty.
                      properties:
                        configMapKeyRef:
                          description: Selects a key of a ConfigMap.
                          properties:
                            key:
                              description: The key to select.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the ConfigMap or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                          properties:
                            apiVersion:
                              description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                              type: string
                            fieldPath:
                              description: Path of the field to select in the specified API version.
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                          properties:
                            containerName:
                              description: "Container name: required for volumes, optional for env vars"
                              type: string
                            divisor:
                              description: Specifies the output format of the exposed resources, defaults to "1"
                              nullable: true
                              x-kubernetes-int-or-string: true
                            resource:
                              description: "Required: resource to select"
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          description: Selects a key of a secret in the pod's namespace
                          properties:
                            key:
                              description: The key of the secret to select from.  Must be a valid secret key.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the Secret or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              eventTime:
                description: "Runs events in the order of their times. A window or a join implies it. Default: in the order of their sources."
                nullable: true
                properties:
                  idleTimeout:
                    default: 1m
                    description: "After this long with nothing to read, and at least `maxDelay`, a source or partition no longer holds the\nwatermark back."
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                    type: string
                  late:
                    default: process
                    description: What happens to a late event. It is counted as `lateEvents` in any case.
                    enum:
                    - process
                    - drop
                    - deadLetter
                    type: string
                  maxAhead:
                    default: 1h
                    description: How far past the clock an event's time may lie. Further is that event's failure.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                    type: string
                  maxDelay:
                    default: 5s
                    description: How far an event's time may lie before the latest that its source or partition has given. More is late.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                    type: string
                type: object
              files:
                additionalProperties:
                  type: string
                description: Files by name, put in each function's working folder and made executable.
                maxProperties: 256
                type: object
              filesFrom:
                description: ConfigMaps whose keys are added to `files`. Pods get a copy, so that all run one version.
                items:
                  description: A source of files.
                  properties:
                    configMap:
                      description: The name of a ConfigMap in the job's namespace.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - configMap
                  type: object
                maxItems: 32
                type: array
              http:
                default:
                  anonymous: false
                  expose: false
                description: Who can reach the HTTP routes.
                properties:
                  anonymous:
                    default: false
                    description: Whether an exposed route that has no token is open to anyone. Otherwise it is closed.
                    type: boolean
                  expose:
                    default: false
                    description: Whether to add a Service. Otherwise workers listen on their pods' loopback, for `kubectl port-forward`.
                    type: boolean
                  readTokenSecret:
                    description: A Secret whose key `token` must be shown, as a bearer token, to read slates.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  writeTokenSecret:
                    description: A Secret whose key `token` must be shown, as a bearer token, to post events and to erase keys.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "expose needs readTokenSecret or writeTokenSecret, or anonymous: true"
                  rule: "!self.expose || self.anonymous || has(self.readTokenSecret) || has(self.writeTokenSecret)"
              image:
                description: "The workers' image. Any image works: the worker binary is copied into it. With a `rust` function, the\nimage's entrypoint is the worker. Default: the chart's worker image, which has python3 and POSIX tools."
                nullable: true
                type: string
              leaseDuration:
                default: 10s
                description: How long a worker may stay silent before its work is given to another. From 1s to 1h.
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                type: string
              maxHops:
                default: 32
                description: How many steps on a cycle an event and its ancestors may pass. One more is an error.
                format: uint16
                maximum: 10000.0
                minimum: 1.0
                type: integer
              onError:
                default: stop
                description: What happens when an event cannot be parsed or a function fails on it.
                enum:
                - stop
                - deadLetter
                type: string
              pip:
                description: "Python packages for the functions: requirement specifiers, or wheels in the code. They are resolved once, by uv."
                items:
                  maxLength: 2048
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              podTemplate:
                description: A pod template that is merged into each worker pod, lists by name. Slatemill's container is `worker`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              resources:
                description: Each worker's CPU and memory, as in a container. Its threads and memory budgets follow from them.
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The most that a worker may use.
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The least that a worker is given.
                    type: object
                type: object
              shards:
                default: 256
                description: How many shards keys hash to, and so the most workers that can share the job. Immutable.
                format: uint32
                maximum: 4096.0
                minimum: 1.0
                type: integer
              sinks:
                description: Where streams are written.
                items:
                  description: Writes one stream to exactly one of `files` and `kafka`.
                  properties:
                    delivery:
                      default: exactlyOnce
                      description: How often a Kafka sink may write an event.
                      enum:
                      - exactlyOnce
                      - atLeastOnce
                      type: string
                    files:
                      description: Writes files, with each event exactly once.
                      nullable: true
                      properties:
                        compression:
                          description: How parts are compressed.
                          enum:
                          - none
                          - gzip
                          - zstd
                          - snappy
                          nullable: true
                          type: string
                        format:
                          description: What parts hold.
                          enum:
                          - lines
                          - jsonl
                          - csv
                          - parquet
                          nullable: true
                          type: string
                        partitionBy:
                          description: "The columns that become folders. Where a row has no such column, `key` is the event's, and `date` and `hour` are\nthose of its time in UTC."
                          items:
                            maxLength: 127
                            minLength: 1
                            type: string
                          maxItems: 16
                          minItems: 1
                          type: array
                        path:
                          description: The folder. Each worker publishes a file in it, or in each partition, when the sink rolls.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        rollAfter:
                          description: "How long rows gather, across checkpoints, before their files are published. Default: no longer than one\ncheckpoint, or with `rollSize`, 1h."
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                          type: string
                        rollSize:
                          description: "Files are published sooner once a worker has gathered this much, counted as JSON. Default: 1Gi."
                          minimum: 1.0
                          nullable: true
                          pattern: ^([1-9][0-9]{0,14}(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)([KMGTP]i|[kMGTP]|e[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        schema:
                          additionalProperties:
                            type: string
                          description: The types to give some or all columns, by SQL's names. The others take theirs from the rows of the first files.
                          maxProperties: 1024
                          type: object
                      required:
                      - path
                      type: object
                    from:
                      description: The stream to write.
                      maxLength: 127
                      type: string
                    kafka:
                      description: Writes each event as a record with its key, its value and its time.
                      nullable: true
                      properties:
                        brokers:
                          description: The `host:port` of some of the brokers.
                          items:
                            maxLength: 512
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        configSecret:
                          description: A Secret whose keys are client settings, such as `security.protocol`, `sasl.password` and `ca.crt`.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        format:
                          default: json
                          description: How an event's value becomes a record's.
                          enum:
                          - json
                          - text
                          - bytes
                          type: string
                        headers:
                          default: false
                          description: Whether each event's value is `{"value", "headers"}`, as a source with `headers` gives it.
                          type: boolean
                        keyFormat:
                          default: text
                          description: How an event's key becomes a record's.
                          enum:
                          - text
                          - bytes
                          type: string
                        topic:
                          description: The topic's name. The job does not create it.
                          maxLength: 249
                          pattern: ^[A-Za-z0-9._-]+$
                          type: string
                      required:
                      - brokers
                      - topic
                      type: object
                  required:
                  - from
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of files, kafka
                    rule: "[has(self.files), has(self.kafka)].exists_one(set, set)"
                  - message: delivery is for kafka, since files are always written exactly once
                    rule: has(self.kafka) || self.delivery == 'exactlyOnce'
                maxItems: 64
                type: array
              slateCache:
                description: "How much memory each worker keeps slates in. Default: from `resources`."
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]{0,14}(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)([KMGTP]i|[kMGTP]|e[0-9]{1,2})?$
                x-kubernetes-int-or-string: true
              sources:
                description: Where events come from. Each source publishes a stream under its own name.
                items:
                  description: "A source of events: exactly one of `files`, `http` and `kafka`."
                  properties:
                    columns:
                      description: "For files of rows: the only columns to read. CSV with no header takes its names from here."
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    csv:
                      description: "The dialect of `format: csv`."
                      nullable: true
                      properties:
                        delimiter:
                          description: "What separates fields. Default: whichever of a comma, a semicolon and a tab does in a file's header."
                          maxLength: 1
                          minLength: 1
                          nullable: true
                          pattern: ^[\t\x01\x1f -!#-~]$
                          type: string
                        header:
                          default: true
                          description: Whether each file starts with the names of its columns.
                          type: boolean
                      type: object
                    encoding:
                      description: "For files of rows and `wholeFile`: their text encoding, by its WHATWG label. A byte-order mark overrides it."
                      maxLength: 64
                      nullable: true
                      type: string
                    files:
                      description: Reads the records of files, in name order.
                      nullable: true
                      properties:
                        follow:
                          default: true
                          description: Whether to wait for more files. A job whose sources all end is complete.
                          type: boolean
                        path:
                          description: An object, a folder (recursive) or a glob.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        startAfter:
                          description: Skips the files whose names, from the source's folder, sort at or before this one.
                          maxLength: 2048
                          nullable: true
                          type: string
                      required:
                      - path
                      type: object
                    format:
                      default: json
                      description: What a file holds, or how a posted line or a Kafka record's value becomes an event's value.
                      enum:
                      - json
                      - text
                      - lines
                      - jsonl
                      - csv
                      - parquet
                      - wholeFile
                      - bytes
                      - avro
                      type: string
                    http:
                      description: Takes lines posted to `/v1/sources/<name>` on any worker.
                      nullable: true
                      type: object
                    kafka:
                      description: Reads the records of a Kafka topic.
                      nullable: true
                      properties:
                        brokers:
                          description: The `host:port` of some of the brokers.
                          items:
                            maxLength: 512
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        configSecret:
                          description: A Secret whose keys are client settings, such as `security.protocol`, `sasl.password` and `ca.crt`.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        group:
                          description: "The consumer group that shows the checkpoint's offsets to tools that watch lag. They are never read from it.\nDefault: `slatemill.<namespace>.<job>.<source>`."
                          maxLength: 255
                          minLength: 1
                          nullable: true
                          type: string
                        headers:
                          default: false
                          description: Whether each event's value is `{"value", "headers"}`.
                          type: boolean
                        keyFormat:
                          default: text
                          description: How a record's key becomes an event's.
                          enum:
                          - text
                          - bytes
                          type: string
                        schemaRegistry:
                          description: "For `format: avro`: the URL of the registry that has the records' schemas."
                          maxLength: 2048
                          nullable: true
                          pattern: ^https?://[^@]+$
                          type: string
                        skipLost:
                          default: false
                          description: "Whether to go on, with a warning, when the brokers have dropped records that the job has not read. Otherwise\nthe job halts."
                          type: boolean
                        startFrom:
                          default: earliest
                          description: "Where a source with no checkpoint starts: `earliest`, `latest`, or a time in epoch milliseconds or RFC 3339."
                          minimum: 0.0
                          nullable: true
                          pattern: ^(earliest|latest|[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9:.]{5,18}([Zz]|[+-][0-9]{2}:[0-9]{2}))$
                          x-kubernetes-int-or-string: true
                        topic:
                          description: The topic's name. The job does not create it.
                          maxLength: 249
                          nullable: true
                          pattern: ^[A-Za-z0-9._-]+$
                          type: string
                        topicPattern:
                          description: "In place of `topic`: a regular expression for the whole name. A topic that appears later is read from its start."
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - brokers
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of topic, topicPattern
                        rule: "[has(self.topic), has(self.topicPattern)].exists_one(set, set)"
                    key:
                      description: The dotted field that holds an event's key. Needed to feed an updater, unless a Kafka record's own key will do.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    maxRate:
                      description: The most events to take in a second.
                      format: uint32
                      maximum: 2000000000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    name:
                      description: The name of the source and of its stream. Checkpoints know it by this name.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$
                      type: string
                    schema:
                      additionalProperties:
                        type: string
                      description: "For files of rows: the types of some or all columns, by SQL's names."
                      maxProperties: 1024
                      type: object
                    skipLines:
                      description: "For those too: how many lines to skip at the start of each file. In CSV, those above the header."
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    time:
                      description: "The dotted field that holds an event's time. Default: arrival time, or a Kafka record's timestamp."
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    timeFormat:
                      description: "How `time` is written: `epochSeconds`, `epochMillis`, `epochMicros`, `epochNanos`, `rfc3339` or a strftime\npattern. Default: epoch milliseconds or RFC 3339."
                      maxLength: 128
                      minLength: 1
                      nullable: true
                      type: string
                    timeZone:
                      description: The zone of the times that have no offset, as in `UTC`, `Europe/Paris` or `+02:00`.
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      type: string
                    watermark:
                      default: true
                      description: Whether `eventTime`'s watermark goes by this source. Set it to false for one of rules or commands.
                      type: boolean
                    where:
                      description: "For files of rows: a condition in CEL on `value`. Row groups in which it cannot hold are not read."
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of files, http, kafka
                    rule: "[has(self.files), has(self.http), has(self.kafka)].exists_one(set, set)"
                  - message: "key and time need format: json; a map can key a text event"
                    rule: "!(self.format in ['text', 'lines']) || !(has(self.key) || has(self.time))"
                  - message: timeFormat and timeZone need time, the field that they describe
                    rule: has(self.time) || !(has(self.timeFormat) || has(self.timeZone))
                maxItems: 64
                minItems: 1
                type: array
              state:
                default:
                  deleteWithJob: false
                  keep: 3
                description: Where checkpoints are kept.
                properties:
                  deleteWithJob:
                    default: false
                    description: Whether deleting the job deletes its checkpoints and dead letters. Sink files always stay.
                    type: boolean
                  drop:
                    description: "Updaters and sources that the job no longer has, and whose state may be forgotten. `savepoints/<name>` deletes a\nsavepoint, and `unsent/<number>` gives up those records of that checkpoint that Kafka does not take."
                    items:
                      maxLength: 74
                      type: string
                    maxItems: 192
                    type: array
                  history:
                    description: Older checkpoints to keep as well.
                    nullable: true
                    properties:
                      daily:
                        default: 0
                        description: The same for days, in UTC.
                        format: uint32
                        maximum: 366.0
                        minimum: 0.0
                        type: integer
                      hourly:
                        default: 0
                        description: Keeps the first checkpoint of each of the last so many hours in which the job took any.
                        format: uint32
                        maximum: 168.0
                        minimum: 0.0
                        type: integer
                    type: object
                  keep:
                    default: 3
                    description: How many of the newest checkpoints are kept.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  path:
                    description: "The folder of checkpoints. A new job resumes from the newest one here, source positions included.\nImmutable. Default: `_slatemill/<namespace>/<name>/`."
                    maxLength: 2048
                    minLength: 1
                    nullable: true
                    type: string
                  replay:
                    description: Each new id here gives the dead letters that have not been replayed to their sources, steps and sinks again.
                    maxLength: 63
                    nullable: true
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$
                    type: string
                  restoreFrom:
                    description: "A checkpoint to start from if `path` holds none: another `state.path` for its newest, `<path>@<number>`,\nor `<path>/@<savepoint>`."
                    maxLength: 2048
                    minLength: 1
                    nullable: true
                    type: string
                  rewind:
                    description: Takes the job back to a checkpoint that is kept.
                    nullable: true
                    properties:
                      id:
                        description: The job rewinds once for each id, so the field can stay in its file.
                        minimum: 0.0
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_:.+]{0,62}$
                        x-kubernetes-int-or-string: true
                      sinks:
                        default: setAside
                        description: What becomes of the sink files that were published after that checkpoint.
                        enum:
                        - setAside
                        - repeat
                        type: string
                      to:
                        description: A savepoint's name, a checkpoint's number, or an RFC 3339 time for the last checkpoint that is kept from before it.
                        minimum: 0.0
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_:.+]{0,62}$
                        x-kubernetes-int-or-string: true
                    required:
                    - id
                    - to
                    type: object
                  savepoints:
                    description: "Names for checkpoints that are kept until they are dropped. A new name is given to the checkpoint that the job\ntakes at this edit."
                    items:
                      maxLength: 63
                      pattern: ^[A-Za-z][A-Za-z0-9_.-]*$
                      type: string
                    maxItems: 100
                    type: array
                type: object
                x-kubernetes-validations:
                - message: path is immutable; delete the job and apply it again
                  rule: "has(self.path) ? has(oldSelf.path) && self.path == oldSelf.path : !(has(oldSelf.path))"
              steps:
                description: The maps, updaters and joins. Each publishes a stream under its own name. Cycles are allowed.
                items:
                  description: "A step: at most one of `map`, `update` and `join`. With none, the events that `where` lets through pass unchanged."
                  properties:
                    from:
                      description: "The streams to read: `<name>`, `<step>.<output>`, `<name>.errors` or `<step>.late`."
                      items:
                        maxLength: 127
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    initialSlates:
                      description: A finished MapReduceJob's output, of `key<TAB>JSON` lines. It is read only while the step has no state.
                      maxLength: 2048
                      minLength: 1
                      nullable: true
                      type: string
                    join:
                      description: Pairs the events of two streams by key, and emits `{"left", "right"}`.
                      nullable: true
                      properties:
                        asOf:
                          default: false
                          description: Pairs each left event with the latest right one at or before it.
                          type: boolean
                        left:
                          description: A stream.
                          maxLength: 127
                          type: string
                        right:
                          description: Another stream.
                          maxLength: 127
                          type: string
                        type:
                          default: inner
                          description: Which events are emitted, beside a `null`, when they find no match.
                          enum:
                          - inner
                          - left
                          - full
                          type: string
                        within:
                          description: Pairs the events whose times differ by this or less.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                          type: string
                      required:
                      - left
                      - right
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of within, asOf
                        rule: has(self.within) != self.asOf
                      - message: an asOf join is inner or left, since it emits once for each left event
                        rule: "!self.asOf || self.type != 'full'"
                    key:
                      description: The dotted field that becomes each event's key as it enters the step. With "", all events share one key.
                      maxLength: 1024
                      nullable: true
                      type: string
                    map:
                      description: Turns an event into any number of events, and keeps nothing.
                      nullable: true
                      properties:
                        args:
                          description: "Settings for the function: strings, numbers or booleans."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        batch:
                          description: "Gives a Python map up to this many records a call: a batch job's rows as a pyarrow.RecordBatch, others as a list."
                          format: uint32
                          maximum: 10000000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        builtin:
                          description: The name of a function shipped with Slatemill.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        command:
                          description: A program and its arguments, run with no shell in the folder that holds `files`.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                        concurrency:
                          description: How many calls of a Python map run at once. Their results keep the order of the input.
                          format: uint32
                          maximum: 4096.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        okExitCodes:
                          description: "The exit codes of `command` that mean success. Default: [0]."
                          items:
                            format: int32
                            type: integer
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                        python:
                          description: "`module:function`, from `files` or the image."
                          maxLength: 253
                          nullable: true
                          pattern: ^[^:\s]+:[^:\s]+$
                          type: string
                        rust:
                          description: The name of a function registered in the worker binary that is the image's entrypoint.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        sql:
                          description: "In a batch job: a DuckDB query over one split or one partition, with each `from` and each table as a relation."
                          maxLength: 65536
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of builtin, command, python, rust, sql
                        rule: "[has(self.builtin), has(self.command), has(self.python), has(self.rust), has(self.sql)].exists_one(set, set)"
                      - message: okExitCodes needs command
                        rule: "!has(self.okExitCodes) || has(self.command)"
                      - message: batch and concurrency need python
                        rule: "!(has(self.batch) || has(self.concurrency)) || has(self.python)"
                    merge:
                      description: "A function of two slates that gives the slate for the events of both, in any order. With it, a hot key's events\nare applied on every worker, unless something reads what `update` emits."
                      nullable: true
                      properties:
                        args:
                          description: "Settings for the function: strings, numbers or booleans."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        batch:
                          description: "Gives a Python map up to this many records a call: a batch job's rows as a pyarrow.RecordBatch, others as a list."
                          format: uint32
                          maximum: 10000000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        builtin:
                          description: The name of a function shipped with Slatemill.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        command:
                          description: A program and its arguments, run with no shell in the folder that holds `files`.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                        concurrency:
                          description: How many calls of a Python map run at once. Their results keep the order of the input.
                          format: uint32
                          maximum: 4096.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        okExitCodes:
                          description: "The exit codes of `command` that mean success. Default: [0]."
                          items:
                            format: int32
                            type: integer
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                        python:
                          description: "`module:function`, from `files` or the image."
                          maxLength: 253
                          nullable: true
                          pattern: ^[^:\s]+:[^:\s]+$
                          type: string
                        rust:
                          description: The name of a function registered in the worker binary that is the image's entrypoint.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        sql:
                          description: "In a batch job: a DuckDB query over one split or one partition, with each `from` and each table as a relation."
                          maxLength: 65536
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of builtin, command, python, rust, sql
                        rule: "[has(self.builtin), has(self.command), has(self.python), has(self.rust), has(self.sql)].exists_one(set, set)"
                      - message: okExitCodes needs command
                        rule: "!has(self.okExitCodes) || has(self.command)"
                      - message: batch and concurrency need python
                        rule: "!(has(self.batch) || has(self.concurrency)) || has(self.python)"
                    name:
                      description: The name of the step and of its stream. Its slates are kept under this name.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$
                      type: string
                    outputs:
                      description: Further streams that the function emits to, read as `<step>.<output>`.
                      items:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$
                        type: string
                      maxItems: 32
                      type: array
                    ttl:
                      description: How long a slate lives after its last update, unless it has a timer. Time while the job is down does not count.
                      maxLength: 32
                      nullable: true
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                      type: string
                    update:
                      description: Updates the slate of an event's key, and may emit events.
                      nullable: true
                      properties:
                        args:
                          description: "Settings for the function: strings, numbers or booleans."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        batch:
                          description: "Gives a Python map up to this many records a call: a batch job's rows as a pyarrow.RecordBatch, others as a list."
                          format: uint32
                          maximum: 10000000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        builtin:
                          description: The name of a function shipped with Slatemill.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        command:
                          description: A program and its arguments, run with no shell in the folder that holds `files`.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                        concurrency:
                          description: How many calls of a Python map run at once. Their results keep the order of the input.
                          format: uint32
                          maximum: 4096.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        okExitCodes:
                          description: "The exit codes of `command` that mean success. Default: [0]."
                          items:
                            format: int32
                            type: integer
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                        python:
                          description: "`module:function`, from `files` or the image."
                          maxLength: 253
                          nullable: true
                          pattern: ^[^:\s]+:[^:\s]+$
                          type: string
                        rust:
                          description: The name of a function registered in the worker binary that is the image's entrypoint.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        sql:
                          description: "In a batch job: a DuckDB query over one split or one partition, with each `from` and each table as a relation."
                          maxLength: 65536
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of builtin, command, python, rust, sql
                        rule: "[has(self.builtin), has(self.command), has(self.python), has(self.rust), has(self.sql)].exists_one(set, set)"
                      - message: okExitCodes needs command
                        rule: "!has(self.okExitCodes) || has(self.command)"
                      - message: batch and concurrency need python
                        rule: "!(has(self.batch) || has(self.concurrency)) || has(self.python)"
                    where:
                      description: A condition in CEL on `value`. The step takes only the events of which it holds.
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                    window:
                      description: Gives `update` a slate for each key and window, and emits `{"start", "end", "value"}` when the window closes.
                      nullable: true
                      properties:
                        every:
                          description: "How often a window starts. Default: `size`, so that windows do not overlap."
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                          type: string
                        gap:
                          description: A session ends this long after its last event.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                          type: string
                        size:
                          description: How long each window is. Windows align to 1970.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                          type: string
                        timeZone:
                          description: "The zone whose clocks the windows follow, as in `Europe/Paris` or `+02:00`. Default: UTC."
                          maxLength: 64
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of size, gap
                        rule: "[has(self.size), has(self.gap)].exists_one(set, set)"
                      - message: every and timeZone need size
                        rule: has(self.size) || !(has(self.every) || has(self.timeZone))
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of map, update, join, or else where or key
                    rule: "[has(self.map), has(self.update), has(self.join)].exists_one(set, set) || (!has(self.map) && !has(self.update) && !has(self.join) && (has(self.where) || has(self.key)))"
                  - message: set from, unless the step is a join, which reads its left and right
                    rule: has(self.from) != has(self.join)
                  - message: window needs update, the function that each window's events go to
                    rule: has(self.update) || !has(self.window)
                  - message: ttl needs update, because a map has no slates
                    rule: has(self.update) || has(self.join) || !has(self.ttl)
                  - message: initialSlates needs update, because a map has no slates
                    rule: has(self.update) || !has(self.initialSlates)
                  - message: merge needs update, whose slates it merges
                    rule: has(self.update) || !has(self.merge)
                maxItems: 128
                type: array
              storage:
                description: The job's object store. Each field defaults to the chart's.
                nullable: true
                properties:
                  bucket:
                    description: The bucket that bare paths are relative to, and that holds intermediate files.
                    nullable: true
                    type: string
                  credentialsSecret:
                    description: "A Secret in the job's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; \"\" is the pod's own\nidentity."
                    nullable: true
                    type: string
                  endpoint:
                    description: The store's URL; "" is AWS. A job that sets it inherits no Secret from the chart.
                    nullable: true
                    type: string
                  region:
                    description: The bucket's region.
                    nullable: true
                    type: string
                type: object
              suspend:
                default: false
                description: When true, the job frees its pods and keeps its progress.
                type: boolean
              tables:
                description: Small reference data for functions to look up.
                items:
                  description: Reference data that each worker holds once, in memory.
                  properties:
                    allowEmpty:
                      description: Whether a path may match no file.
                      type: boolean
                    columns:
                      description: "For rows: the only columns to read. CSV with no header takes its names from here."
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    csv:
                      description: "The dialect of `format: csv`."
                      nullable: true
                      properties:
                        delimiter:
                          description: "What separates fields. Default: whichever of a comma, a semicolon and a tab does in a file's header."
                          maxLength: 1
                          minLength: 1
                          nullable: true
                          pattern: ^[\t\x01\x1f -!#-~]$
                          type: string
                        header:
                          default: true
                          description: Whether each file starts with the names of its columns.
                          type: boolean
                      type: object
                    encoding:
                      default: utf-8
                      description: The files' text encoding, by its WHATWG label. A byte-order mark overrides it.
                      maxLength: 64
                      type: string
                    format:
                      default: lines
                      description: "What a record is: a line, a whole file as text or as bytes, or a row."
                      enum:
                      - lines
                      - wholeFile
                      - bytes
                      - jsonl
                      - csv
                      - parquet
                      type: string
                    key:
                      description: The column by which functions look rows up. No two rows may share its value.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    name:
                      description: What `ctx.table` calls it.
                      maxLength: 63
                      pattern: ^[A-Za-z_][-A-Za-z0-9_]*$
                      type: string
                    paths:
                      description: "Objects, folders (recursive) or globs: `s3://bucket/key`, `file:///path`, or relative to the data root."
                      items:
                        maxLength: 2048
                        minLength: 1
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    refresh:
                      description: "How often its files are looked at. A change takes effect between two checkpoints, for all workers at once.\nDefault: whenever the job's workers start, change or recover."
                      maxLength: 32
                      nullable: true
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                      type: string
                    schema:
                      additionalProperties:
                        type: string
                      description: "For rows: the types of some or all columns, by SQL's names, such as bigint, date or \"decimal(12,2)\"."
                      maxProperties: 1024
                      type: object
                    skipLines:
                      default: 0
                      description: How many lines to skip at the start of each file. In CSV, those above the header.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    where:
                      description: "For rows: a condition in CEL on `value`. Folders and row groups in which it cannot hold are not read."
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
              workers:
                default: 2
                description: How many worker pods to run. `kubectl scale` changes it at any time.
                format: uint32
                maximum: 1000.0
                minimum: 0.0
                type: integer
            required:
            - sources
            type: object
            x-kubernetes-validations:
            - message: shards is immutable; delete the job and apply it again
              rule: "has(self.shards) ? has(oldSelf.shards) && self.shards == oldSelf.shards : !(has(oldSelf.shards))"
          status:
            default:
              observedGeneration: -1
            description: The state of a `StreamJob`.
            nullable: true
            properties:
              autoscale:
                description: "With `autoscale`: how many workers the job is to have, and how it came to that."
                nullable: true
                properties:
                  limit:
                    description: Why the job does not grow, though it is behind.
                    nullable: true
                    type: string
                  moves:
                    description: The last few changes, oldest first.
                    items:
                      description: A change of the number of workers.
                      properties:
                        from:
                          description: The number before.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        reason:
                          description: Why.
                          type: string
                        time:
                          description: When it was decided.
                          format: date-time
                          type: string
                        to:
                          description: The number after.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      required:
                      - from
                      - reason
                      - time
                      - to
                      type: object
                    type: array
                  workers:
                    description: How many workers the job is to have.
                    format: uint32
                    minimum: 0.0
                    type: integer
                required:
                - workers
                type: object
              checkpoint:
                description: The last committed checkpoint.
                nullable: true
                properties:
                  epoch:
                    description: The epoch that wrote it.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  number:
                    description: Counts up through the whole life of `state.path`.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  published:
                    description: Whether its marker and sink files are known to be in place. It is set when an epoch ends.
                    type: boolean
                  time:
                    description: When it was committed.
                    format: date-time
                    type: string
                required:
                - epoch
                - number
                - published
                - time
                type: object
              code:
                description: On a cluster, the version of the code that every worker runs.
                nullable: true
                properties:
                  configMaps:
                    additionalProperties:
                      type: string
                    description: For each ConfigMap in `filesFrom` and `env`, the name of the immutable copy that pods get.
                    type: object
                  image:
                    description: What the tag of the job's own image stood for, as a pod's `imageID`.
                    nullable: true
                    type: string
                  spec:
                    description: A digest of the spec's `image`, `env` and `filesFrom`, and of their like in `podTemplate`.
                    type: string
                required:
                - spec
                type: object
              completionTime:
                description: When the job succeeded or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Complete, Failed, Stalled, Reconciling and, for streams, Ready.
                items:
                  description: One fact about a job.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, in one CamelCase word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: Which fact.
                      enum:
                      - Complete
                      - Failed
                      - Stalled
                      - Ready
                      - Reconciling
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              counters:
                additionalProperties:
                  format: int64
                  type: integer
                description: Slatemill's counters and the functions' own, over committed work only.
                type: object
              epoch:
                default: 0
                description: The latest epoch. It is live for as long as there are leases, and only a live epoch can commit.
                format: uint64
                minimum: 0.0
                type: integer
              eventsPerSecond:
                default: 0
                description: How many source events a second went into the last checkpoint; 0 once the job is idle.
                format: uint64
                minimum: 0.0
                type: integer
              formatVersion:
                default: 0
                description: The version of this status's format.
                format: uint32
                minimum: 0.0
                type: integer
              heldBackBy:
                description: Under `eventTime`, the source or Kafka partition that the watermark waits for.
                nullable: true
                type: string
              heldEvents:
                description: Under `eventTime`, how many events the last checkpoint holds until their time has come.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              hotKeys:
                description: The keys that had the largest shares of their updaters' events, when last measured.
                items:
                  description: A key with many events. The key itself is data, so it is only in the job's logs; `slatemill status` shows it.
                  properties:
                    percent:
                      description: Its share of the updater's events.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    shard:
                      description: The key's shard.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    step:
                      description: The updater.
                      type: string
                  required:
                  - percent
                  - step
                  type: object
                type: array
              inputs:
                description: Under `eventTime`, how far each source or Kafka partition has come. The slowest 64 are shown.
                items:
                  description: A source, or one partition of a Kafka source, as of the last checkpoint.
                  properties:
                    idle:
                      description: Whether it is idle or has ended, so that no step waits for it.
                      type: boolean
                    name:
                      description: The source's name, and the partition.
                      type: string
                    watermark:
                      description: "`maxDelay` behind its latest event. Absent if it has given none."
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - idle
                  - name
                  type: object
                type: array
              lag:
                description: "`lagBytes`, `lagEvents` and `heldEvents`, rounded for people."
                type: string
              lagBytes:
                default: 0
                description: How many bytes of listed source files the last checkpoint had yet to cover.
                format: uint64
                minimum: 0.0
                type: integer
              lagEvents:
                default: 0
                description: How many offsets of Kafka sources the last checkpoint had yet to cover.
                format: uint64
                minimum: 0.0
                type: integer
              lagSeconds:
                default: 0
                description: "How far behind the slowest input with a backlog was at the last checkpoint: the age of its latest event under\n`eventTime`, and otherwise the time since it last had nothing to read."
                format: uint64
                minimum: 0.0
                type: integer
              leases:
                description: Who holds which shards. The first holder leads the epoch.
                items:
                  description: A worker's hold on some shards.
                  properties:
                    acquireTime:
                      description: When the epoch began.
                      format: date-time
                      type: string
                    epoch:
                      description: The epoch that the lease belongs to.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    holder:
                      description: The worker's pod.
                      type: string
                    load:
                      description: For what percentage of the time before the last checkpoint the holder worked, rather than waited.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    shards:
                      description: The shards, as in `0-127` or `0-8,10-255`.
                      type: string
                  required:
                  - acquireTime
                  - epoch
                  - holder
                  - load
                  - shards
                  type: object
                type: array
              message:
                description: One line on why the job is waiting, stalled or failed. The conditions have the whole text.
                type: string
              observedGeneration:
                description: The generation of the spec that this status answers.
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                description: Where the job is in its life.
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
              progress:
                description: How far the job has come, in words.
                type: string
              selector:
                description: The label selector of the worker pods.
                type: string
              startTime:
                description: When the job last started or resumed.
                format: date-time
                nullable: true
                type: string
              steps:
                additionalProperties:
                  description: An updater or a join, as of the last checkpoint.
                  properties:
                    stateBytes:
                      description: What its slates, items, windows and held events take in the store, older versions of them included.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    timers:
                      description: How many of its timers are set. Each open window has one.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    watermark:
                      description: Under `eventTime`, the time up to which it may take events.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - stateBytes
                  - timers
                  type: object
                description: What each updater and join keeps, by its name.
                type: object
              store:
                additionalProperties:
                  format: int64
                  type: integer
                description: Requests to the object store, by kind, and the bytes that they carried.
                type: object
              streams:
                additionalProperties:
                  description: The events of one stream.
                  properties:
                    events:
                      description: How many the checkpoints cover in all.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    eventsPerSecond:
                      description: How many a second went into the last checkpoint; 0 once the job is idle.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - events
                  - eventsPerSecond
                  type: object
                description: What has flowed in each stream that is read, by its name. At most 256 are shown.
                type: object
              term:
                description: The term of the operator that owns the job. One with an earlier term may no longer act on it.
                format: uint64
                minimum: 0.0
                type: integer
              watermark:
                description: Under `eventTime`, the time up to which the last checkpoint had let events through to every step.
                format: date-time
                nullable: true
                type: string
              workerGeneration:
                default: 0
                description: Workers that started before this generation of the spec are replaced.
                format: int64
                type: integer
              workers:
                default: 0
                description: How many worker pods there are.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: StreamJob
        type: object
        x-kubernetes-validations:
        - message: spec.image cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.image) ? has(oldSelf.spec.image) && self.spec.image == oldSelf.spec.image : !(has(oldSelf.spec.image)))"
        - message: spec.env cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.env) ? has(oldSelf.spec.env) && self.spec.env == oldSelf.spec.env : !(has(oldSelf.spec.env)))"
        - message: spec.files cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.files) ? has(oldSelf.spec.files) && self.spec.files == oldSelf.spec.files : !(has(oldSelf.spec.files)))"
        - message: spec.filesFrom cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.filesFrom) ? has(oldSelf.spec.filesFrom) && self.spec.filesFrom == oldSelf.spec.filesFrom : !(has(oldSelf.spec.filesFrom)))"
        - message: spec.storage.bucket cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.storage) && has(self.spec.storage.bucket) ? has(oldSelf.spec.storage) && has(oldSelf.spec.storage.bucket) && self.spec.storage.bucket == oldSelf.spec.storage.bucket : !(has(oldSelf.spec.storage) && has(oldSelf.spec.storage.bucket)))"
        - message: spec.sources cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.sources) ? has(oldSelf.spec.sources) && self.spec.sources == oldSelf.spec.sources : !(has(oldSelf.spec.sources)))"
        - message: spec.steps cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.steps) ? has(oldSelf.spec.steps) && self.spec.steps == oldSelf.spec.steps : !(has(oldSelf.spec.steps)))"
        - message: spec.sinks cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.sinks) ? has(oldSelf.spec.sinks) && self.spec.sinks == oldSelf.spec.sinks : !(has(oldSelf.spec.sinks)))"
        - message: spec.delivery cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.delivery) ? has(oldSelf.spec.delivery) && self.spec.delivery == oldSelf.spec.delivery : !(has(oldSelf.spec.delivery)))"
        - message: spec.eventTime cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.eventTime) ? has(oldSelf.spec.eventTime) && self.spec.eventTime == oldSelf.spec.eventTime : !(has(oldSelf.spec.eventTime)))"
        - message: spec.onError cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.onError) ? has(oldSelf.spec.onError) && self.spec.onError == oldSelf.spec.onError : !(has(oldSelf.spec.onError)))"
        - message: spec.maxHops cannot change once the job has finished; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue()) || (has(self.spec.maxHops) ? has(oldSelf.spec.maxHops) && self.spec.maxHops == oldSelf.spec.maxHops : !(has(oldSelf.spec.maxHops)))"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.workers
        statusReplicasPath: .status.workers
      status: {}
