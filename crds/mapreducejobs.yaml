# Generated from the types in crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mapreducejobs.slatemill.dev
spec:
  group: slatemill.dev
  names:
    categories:
    - slatemill
    kind: MapReduceJob
    plural: mapreducejobs
    shortNames:
    - mrj
    singular: mapreducejob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.workers
      name: Workers
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A batch MapReduce job over files in an object store.
        properties:
          spec:
            description: "Maps, shuffles and reducers, run once over files: one step, or a pipeline of them."
            properties:
              activeDeadlineSeconds:
                description: The job fails if it has not begun to publish this long after it started or last resumed.
                format: uint32
                maximum: 2000000000.0
                minimum: 1.0
                nullable: true
                type: integer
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
              backupTasks:
                default: true
                description: Whether the slowest tasks get a second attempt near the end of a stage. The first to finish counts.
                type: boolean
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
              combine:
                description: Shrinks a map task's output. It sees the whole key, and may run any number of times.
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
              image:
                description: "The workers' image. Any image works: the worker binary is copied into it. With a `rust` function, the\nimage's entrypoint is the worker. Default: the chart's worker image, which has python3 and POSIX tools."
                nullable: true
                type: string
              input:
                description: The files to read, or a stream's slates.
                nullable: true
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
                  paths:
                    description: "Objects, folders (recursive) or globs: `s3://bucket/key`, `file:///path`, or relative to the data root."
                    items:
                      maxLength: 2048
                      minLength: 1
                      type: string
                    maxItems: 1024
                    minItems: 1
                    type: array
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
                  slates:
                    description: "In place of `paths`: one checkpoint of a stream's updater, as `key<TAB>JSON` lines."
                    nullable: true
                    properties:
                      statePath:
                        description: The stream's `state.path`, which by default is `_slatemill/<namespace>/<name>/`. It is only read.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      step:
                        description: The updater's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - statePath
                    - step
                    type: object
                  splitSize:
                    description: "How much input one map task reads. Default: 64Mi, and more when the input is very large."
                    minimum: 1.0
                    nullable: true
                    pattern: ^([1-9][0-9]{0,14}(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)([KMGTP]i|[kMGTP]|e[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  where:
                    description: "For rows: a condition in CEL on `value`. Folders and row groups in which it cannot hold are not read."
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of paths, slates
                  rule: "[has(self.paths), has(self.slates)].exists_one(set, set)"
              inputs:
                description: "In place of `input`: what a pipeline reads."
                items:
                  description: One of a pipeline's inputs.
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
                    name:
                      description: What `from` and `sql` call it.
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
                    slates:
                      description: "In place of `paths`: one checkpoint of a stream's updater, as `key<TAB>JSON` lines."
                      nullable: true
                      properties:
                        statePath:
                          description: The stream's `state.path`, which by default is `_slatemill/<namespace>/<name>/`. It is only read.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        step:
                          description: The updater's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - statePath
                      - step
                      type: object
                    splitSize:
                      description: "How much input one map task reads. Default: 64Mi, and more when the input is very large."
                      minimum: 1.0
                      nullable: true
                      pattern: ^([1-9][0-9]{0,14}(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)([KMGTP]i|[kMGTP]|e[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    where:
                      description: "For rows: a condition in CEL on `value`. Folders and row groups in which it cannot hold are not read."
                      maxLength: 4096
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of paths, slates
                    rule: "[has(self.paths), has(self.slates)].exists_one(set, set)"
                maxItems: 32
                minItems: 1
                type: array
              leaseDuration:
                default: 10s
                description: How long a worker may stay silent before its work is given to another. From 1s to 1h.
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                type: string
              map:
                description: Turns each record into any number of others. Without it, records pass unchanged.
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
              maxAttempts:
                default: 4
                description: How many times one task may fail before the job does. Lost pods and store outages do not count.
                format: uint32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              maxDeadLetters:
                description: "The job fails when it has more dead letters than this. Default: 1,000."
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                nullable: true
                type: integer
              onError:
                default: stop
                description: What happens to a record that cannot be parsed, or on which a map fails.
                enum:
                - stop
                - deadLetter
                type: string
              output:
                description: Where the parts go.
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
                    default: lines
                    description: What the parts hold. Under `lines`, a row is written as JSON.
                    enum:
                    - lines
                    - jsonl
                    - csv
                    - parquet
                    type: string
                  overwrite:
                    default: false
                    description: "Whether to replace the parts of an earlier job, at publish: with `partitionBy`, only the partitions that this\njob writes. Otherwise a folder that holds files is refused."
                    type: boolean
                  partitionBy:
                    description: "For rows: the columns that become folders, such as `day=2026-01-05/`."
                    items:
                      maxLength: 127
                      minLength: 1
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  path:
                    description: The folder for `part-00000`, `part-00001` and so on, and lastly `_SUCCESS`. It may not overlap the input.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  schema:
                    additionalProperties:
                      type: string
                    description: "For rows: the types to give some or all columns, by SQL's names."
                    maxProperties: 1024
                    type: object
                required:
                - path
                type: object
              outputs:
                description: "In place of `output`: a pipeline's results. None shows until every step has committed."
                items:
                  description: One of a pipeline's outputs.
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
                      default: lines
                      description: What the parts hold. Under `lines`, a row is written as JSON.
                      enum:
                      - lines
                      - jsonl
                      - csv
                      - parquet
                      type: string
                    from:
                      description: A step, `<step>.<output>`, or an input.
                      maxLength: 127
                      type: string
                    overwrite:
                      default: false
                      description: "Whether to replace the parts of an earlier job, at publish: with `partitionBy`, only the partitions that this\njob writes. Otherwise a folder that holds files is refused."
                      type: boolean
                    partitionBy:
                      description: "For rows: the columns that become folders, such as `day=2026-01-05/`."
                      items:
                        maxLength: 127
                        minLength: 1
                        type: string
                      maxItems: 16
                      minItems: 1
                      type: array
                    path:
                      description: The folder for `part-00000`, `part-00001` and so on, and lastly `_SUCCESS`. It may not overlap the input.
                      maxLength: 2048
                      minLength: 1
                      type: string
                    schema:
                      additionalProperties:
                        type: string
                      description: "For rows: the types to give some or all columns, by SQL's names."
                      maxProperties: 1024
                      type: object
                  required:
                  - from
                  - path
                  type: object
                maxItems: 32
                minItems: 1
                type: array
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
              reduce:
                description: Turns each key's values into output. Without it there is no shuffle, and each map task writes one part.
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
              reducers:
                description: "How many reduce tasks, and so parts, there are. Default: chosen from the input's size."
                format: uint32
                maximum: 10000.0
                minimum: 1.0
                nullable: true
                type: integer
              repeat:
                description: Steps that run in rounds.
                nullable: true
                properties:
                  feed:
                    additionalProperties:
                      type: string
                    description: "For an input, a table or an earlier step: the result that takes its place from the second round on."
                    maxProperties: 32
                    minProperties: 1
                    type: object
                  max:
                    description: The most rounds.
                    format: uint32
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  steps:
                    description: The steps of a round. They stand together in `steps`, and later steps read their last round.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  until:
                    description: A condition in CEL on the round's own `counters`, which makes it the last. A counter that nothing added to is 0.
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                required:
                - feed
                - max
                - steps
                type: object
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
              reuse:
                description: Tasks whose input and code are unchanged take the result of an earlier job.
                nullable: true
                properties:
                  keepFor:
                    default: 7d
                    description: How long a result is kept after the last job that used it.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                    type: string
                  path:
                    description: Its folder, apart from every input and output. It holds the job's data.
                    maxLength: 2048
                    minLength: 1
                    type: string
                required:
                - path
                type: object
              shuffle:
                default:
                  keyFields:
                  - text
                  partition: hash
                description: How keys are partitioned, sorted and grouped.
                properties:
                  by:
                    description: "For rows: the columns that group them. With none, all rows are one group, in one partition."
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    nullable: true
                    type: array
                  groupFields:
                    description: "Partition and reduce by this many key fields; the others lead each value. Default: all."
                    format: uint32
                    maximum: 16.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  keyFields:
                    default:
                    - text
                    description: The leading tab-separated fields that make the key, and how each sorts.
                    items:
                      description: How one key field sorts.
                      enum:
                      - text
                      - textDesc
                      - number
                      - numberDesc
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  orderBy:
                    description: "For rows: the columns that order each group, such as `score desc`. Nulls come last."
                    items:
                      maxLength: 260
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  partition:
                    default: hash
                    description: "`hash`, or `range`, with which the parts in name order are sorted as a whole."
                    enum:
                    - hash
                    - range
                    type: string
                type: object
                x-kubernetes-validations:
                - message: groupFields cannot exceed the number of keyFields
                  rule: "!has(self.groupFields) || self.groupFields <= size(self.keyFields)"
              steps:
                description: A pipeline's steps. Each starts when all that it reads has committed.
                items:
                  description: "One step of a pipeline: a map, a shuffle and a reducer, each of them optional."
                  properties:
                    combine:
                      description: Shrinks a map task's output. It sees the whole key, and may run any number of times.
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
                    from:
                      description: "What it reads: inputs, earlier steps, or their further results as `<step>.<output>`."
                      items:
                        maxLength: 127
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    map:
                      description: Turns each record into any number of others. Without it, records pass unchanged.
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
                      description: What later steps, tables and outputs call its result.
                      maxLength: 63
                      pattern: ^[A-Za-z_][-A-Za-z0-9_]*$
                      type: string
                    outputs:
                      description: Further results, which its functions write with `to=`.
                      items:
                        maxLength: 63
                        pattern: ^[A-Za-z_][-A-Za-z0-9_]*$
                        type: string
                      maxItems: 16
                      type: array
                    reduce:
                      description: Turns each group into the step's result.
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
                    reducers:
                      description: "How many reduce tasks there are. Default: chosen from the size of the inputs that lead to the step."
                      format: uint32
                      maximum: 10000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    reuse:
                      description: "With false, its tasks and those after them always run, whatever the job's `reuse` has, or a failed job has kept. It\nis for a function that reads the clock, a service or random numbers."
                      nullable: true
                      type: boolean
                    shuffle:
                      default:
                        keyFields:
                        - text
                        partition: hash
                      description: How records are partitioned, sorted and grouped.
                      properties:
                        by:
                          description: "For rows: the columns that group them. With none, all rows are one group, in one partition."
                          items:
                            maxLength: 253
                            minLength: 1
                            type: string
                          maxItems: 64
                          nullable: true
                          type: array
                        groupFields:
                          description: "Partition and reduce by this many key fields; the others lead each value. Default: all."
                          format: uint32
                          maximum: 16.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        keyFields:
                          default:
                          - text
                          description: The leading tab-separated fields that make the key, and how each sorts.
                          items:
                            description: How one key field sorts.
                            enum:
                            - text
                            - textDesc
                            - number
                            - numberDesc
                            type: string
                          maxItems: 16
                          minItems: 1
                          type: array
                        orderBy:
                          description: "For rows: the columns that order each group, such as `score desc`. Nulls come last."
                          items:
                            maxLength: 260
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        partition:
                          default: hash
                          description: "`hash`, or `range`, with which the parts in name order are sorted as a whole."
                          enum:
                          - hash
                          - range
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: groupFields cannot exceed the number of keyFields
                        rule: "!has(self.groupFields) || self.groupFields <= size(self.keyFields)"
                  required:
                  - from
                  - name
                  type: object
                maxItems: 64
                minItems: 1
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
                description: Small reference data for functions to look up or join.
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
                    from:
                      description: "In place of `paths`: a step, or `<step>.<output>`. The steps after that one can use the table."
                      maxLength: 127
                      nullable: true
                      type: string
                    key:
                      description: The column by which functions look rows up. No two rows may share its value. `sql` needs none.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    name:
                      description: What `ctx.table` and `sql` call it.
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
                  x-kubernetes-validations:
                  - message: set exactly one of paths, from
                    rule: "[has(self.paths), has(self.from)].exists_one(set, set)"
                maxItems: 32
                type: array
              taskTimeout:
                default: 10m
                description: How long a task may go without reading, writing or reporting anything.
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,3})?(ms|s|m|h|d))+$
                type: string
              ttlSecondsAfterFinished:
                description: The resource is deleted this long after the job finishes. Its output is kept.
                format: uint32
                maximum: 2000000000.0
                minimum: 0.0
                nullable: true
                type: integer
              workers:
                default: 2
                description: How many worker pods to run. `kubectl scale` changes it at any time.
                format: uint32
                maximum: 1000.0
                minimum: 0.0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: input is immutable; delete the job and apply it again
              rule: "has(self.input) ? has(oldSelf.input) && self.input == oldSelf.input : !(has(oldSelf.input))"
            - message: map is immutable; delete the job and apply it again
              rule: "has(self.map) ? has(oldSelf.map) && self.map == oldSelf.map : !(has(oldSelf.map))"
            - message: combine is immutable; delete the job and apply it again
              rule: "has(self.combine) ? has(oldSelf.combine) && self.combine == oldSelf.combine : !(has(oldSelf.combine))"
            - message: reduce is immutable; delete the job and apply it again
              rule: "has(self.reduce) ? has(oldSelf.reduce) && self.reduce == oldSelf.reduce : !(has(oldSelf.reduce))"
            - message: reducers is immutable; delete the job and apply it again
              rule: "has(self.reducers) ? has(oldSelf.reducers) && self.reducers == oldSelf.reducers : !(has(oldSelf.reducers))"
            - message: shuffle is immutable; delete the job and apply it again
              rule: "has(self.shuffle) ? has(oldSelf.shuffle) && self.shuffle == oldSelf.shuffle : !(has(oldSelf.shuffle))"
            - message: output is immutable; delete the job and apply it again
              rule: "has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !(has(oldSelf.output))"
            - message: inputs is immutable; delete the job and apply it again
              rule: "has(self.inputs) ? has(oldSelf.inputs) && self.inputs == oldSelf.inputs : !(has(oldSelf.inputs))"
            - message: steps is immutable; delete the job and apply it again
              rule: "has(self.steps) ? has(oldSelf.steps) && self.steps == oldSelf.steps : !(has(oldSelf.steps))"
            - message: outputs is immutable; delete the job and apply it again
              rule: "has(self.outputs) ? has(oldSelf.outputs) && self.outputs == oldSelf.outputs : !(has(oldSelf.outputs))"
            - message: repeat is immutable; delete the job and apply it again
              rule: "has(self.repeat) ? has(oldSelf.repeat) && self.repeat == oldSelf.repeat : !(has(oldSelf.repeat))"
            - message: tables is immutable; delete the job and apply it again
              rule: "has(self.tables) ? has(oldSelf.tables) && self.tables == oldSelf.tables : !(has(oldSelf.tables))"
            - message: reuse is immutable; delete the job and apply it again
              rule: "has(self.reuse) ? has(oldSelf.reuse) && self.reuse == oldSelf.reuse : !(has(oldSelf.reuse))"
            - message: code is immutable; delete the job and apply it again
              rule: "has(self.code) ? has(oldSelf.code) && self.code == oldSelf.code : !(has(oldSelf.code))"
            - message: pip is immutable; delete the job and apply it again
              rule: "has(self.pip) ? has(oldSelf.pip) && self.pip == oldSelf.pip : !(has(oldSelf.pip))"
            - message: onError is immutable; delete the job and apply it again
              rule: "has(self.onError) ? has(oldSelf.onError) && self.onError == oldSelf.onError : !(has(oldSelf.onError))"
            - message: maxDeadLetters is immutable; delete the job and apply it again
              rule: "has(self.maxDeadLetters) ? has(oldSelf.maxDeadLetters) && self.maxDeadLetters == oldSelf.maxDeadLetters : !(has(oldSelf.maxDeadLetters))"
            - message: files is immutable; delete the job and apply it again
              rule: "has(self.files) ? has(oldSelf.files) && self.files == oldSelf.files : !(has(oldSelf.files))"
            - message: filesFrom is immutable; delete the job and apply it again
              rule: "has(self.filesFrom) ? has(oldSelf.filesFrom) && self.filesFrom == oldSelf.filesFrom : !(has(oldSelf.filesFrom))"
            - message: "combine and reducers need reduce; for a plain sort use {builtin: identity}"
              rule: has(self.reduce) || has(self.shuffle.by) || !(has(self.combine) || has(self.reducers))
            - message: set exactly one of input, inputs
              rule: "[has(self.input), has(self.inputs)].exists_one(set, set)"
            - message: a job has spec.input, its functions and spec.output; or else spec.inputs, spec.steps and spec.outputs
              rule: "has(self.input) ? has(self.output) && !has(self.steps) && !has(self.outputs) && !has(self.repeat) : has(self.outputs) && !has(self.output) && !has(self.map) && !has(self.combine) && !has(self.reduce) && !has(self.reducers)"
          status:
            default:
              observedGeneration: -1
            description: What the job has done.
            nullable: true
            properties:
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
              countersBeforeReduce:
                additionalProperties:
                  format: int64
                  type: integer
                description: The counters as they were when reducing began, in case it has to begin again. Gone once the job has finished.
                type: object
              errors:
                description: The last few failed attempts.
                items:
                  description: A failed attempt.
                  properties:
                    attempt:
                      description: Which try at the task this is, from 1.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    holder:
                      description: The worker's pod.
                      type: string
                    message:
                      description: The cause.
                      type: string
                    task:
                      description: "The task: `plan`, `map-7`, `reduce-0`, `publish` or `clean`; in a pipeline, as in `round3-step2-map-7`."
                      type: string
                    time:
                      description: When it was reported.
                      format: date-time
                      type: string
                  required:
                  - attempt
                  - holder
                  - message
                  - task
                  - time
                  type: object
                type: array
              formatVersion:
                default: 0
                description: The version of this status's format.
                format: uint32
                minimum: 0.0
                type: integer
              inputVersion:
                description: "A digest of the names and versions of the files that the plan listed. By it, a job file that is run again knows\nwhether the input has changed."
                nullable: true
                type: string
              keptTasks:
                description: How many finished tasks a failed job has kept for a mended one. They are deleted with the job.
                format: uint32
                minimum: 0.0
                type: integer
              leases:
                description: The attempts that workers hold now.
                items:
                  description: A worker's right to run one attempt.
                  properties:
                    acquireTime:
                      description: When the lease was granted. Renewals are not written.
                      format: date-time
                      type: string
                    attempt:
                      description: Which try at the task this is, from 1.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    holder:
                      description: The worker's pod.
                      type: string
                    others:
                      description: The worker's other attempts, as in `map-8.1,map-9.2`. Used only while the job has over 1,000 leases.
                      type: string
                    task:
                      description: "The task: `plan`, `map-7`, `reduce-0`, `publish` or `clean`; in a pipeline, as in `round3-step2-map-7`."
                      type: string
                  required:
                  - acquireTime
                  - attempt
                  - holder
                  - task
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
              partitions:
                description: The largest partitions that have been reduced, largest first; at most 32.
                items:
                  description: The size of a partition.
                  properties:
                    index:
                      description: The index of its reduce task.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    records:
                      description: How many records that task read.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - index
                  - records
                  type: object
                type: array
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
              store:
                additionalProperties:
                  format: int64
                  type: integer
                description: Requests to the object store, by kind, and the bytes that they carried.
                type: object
              tasks:
                default: {}
                description: The tasks of each stage.
                properties:
                  clean:
                    description: Deleting intermediate files.
                    properties:
                      done:
                        description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                        type: string
                      highestAttempt:
                        description: The highest attempt that any task has been given.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      retries:
                        description: The unfinished tasks that have lost an attempt.
                        items:
                          description: The history of an unfinished task.
                          properties:
                            counted:
                              description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                              type: boolean
                            failures:
                              description: How many attempts count against `maxAttempts`.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            index:
                              description: The task's index in its stage.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            lastAttempt:
                              description: The highest attempt that has ended.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            others:
                              description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                              type: string
                          required:
                          - failures
                          - index
                          - lastAttempt
                          type: object
                        type: array
                      reused:
                        description: The finished tasks that took the result of an earlier job.
                        type: string
                      total:
                        description: How many tasks there are.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      winners:
                        additionalProperties:
                          type: string
                        description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                        type: object
                      withFiles:
                        description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                        type: string
                    required:
                    - total
                    type: object
                  map:
                    description: "In a job of one step: one task per split."
                    properties:
                      done:
                        description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                        type: string
                      highestAttempt:
                        description: The highest attempt that any task has been given.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      retries:
                        description: The unfinished tasks that have lost an attempt.
                        items:
                          description: The history of an unfinished task.
                          properties:
                            counted:
                              description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                              type: boolean
                            failures:
                              description: How many attempts count against `maxAttempts`.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            index:
                              description: The task's index in its stage.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            lastAttempt:
                              description: The highest attempt that has ended.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            others:
                              description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                              type: string
                          required:
                          - failures
                          - index
                          - lastAttempt
                          type: object
                        type: array
                      reused:
                        description: The finished tasks that took the result of an earlier job.
                        type: string
                      total:
                        description: How many tasks there are.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      winners:
                        additionalProperties:
                          type: string
                        description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                        type: object
                      withFiles:
                        description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                        type: string
                    required:
                    - total
                    type: object
                  merge:
                    description: "In a job of one step: one task per group of map tasks, if their runs are merged."
                    properties:
                      done:
                        description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                        type: string
                      highestAttempt:
                        description: The highest attempt that any task has been given.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      retries:
                        description: The unfinished tasks that have lost an attempt.
                        items:
                          description: The history of an unfinished task.
                          properties:
                            counted:
                              description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                              type: boolean
                            failures:
                              description: How many attempts count against `maxAttempts`.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            index:
                              description: The task's index in its stage.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            lastAttempt:
                              description: The highest attempt that has ended.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            others:
                              description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                              type: string
                          required:
                          - failures
                          - index
                          - lastAttempt
                          type: object
                        type: array
                      reused:
                        description: The finished tasks that took the result of an earlier job.
                        type: string
                      total:
                        description: How many tasks there are.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      winners:
                        additionalProperties:
                          type: string
                        description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                        type: object
                      withFiles:
                        description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                        type: string
                    required:
                    - total
                    type: object
                  plan:
                    description: Listing the input and cutting it into splits.
                    properties:
                      done:
                        description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                        type: string
                      highestAttempt:
                        description: The highest attempt that any task has been given.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      retries:
                        description: The unfinished tasks that have lost an attempt.
                        items:
                          description: The history of an unfinished task.
                          properties:
                            counted:
                              description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                              type: boolean
                            failures:
                              description: How many attempts count against `maxAttempts`.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            index:
                              description: The task's index in its stage.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            lastAttempt:
                              description: The highest attempt that has ended.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            others:
                              description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                              type: string
                          required:
                          - failures
                          - index
                          - lastAttempt
                          type: object
                        type: array
                      reused:
                        description: The finished tasks that took the result of an earlier job.
                        type: string
                      total:
                        description: How many tasks there are.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      winners:
                        additionalProperties:
                          type: string
                        description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                        type: object
                      withFiles:
                        description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                        type: string
                    required:
                    - total
                    type: object
                  previousRound:
                    description: "With `repeat`: the steps whose results the present round reads, as they were in the round before."
                    items:
                      description: The tasks of one of a pipeline's steps.
                      properties:
                        map:
                          description: One task per split, or per task whose result the step reads.
                          properties:
                            done:
                              description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                              type: string
                            highestAttempt:
                              description: The highest attempt that any task has been given.
                              format: uint32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            retries:
                              description: The unfinished tasks that have lost an attempt.
                              items:
                                description: The history of an unfinished task.
                                properties:
                                  counted:
                                    description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                                    type: boolean
                                  failures:
                                    description: How many attempts count against `maxAttempts`.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  index:
                                    description: The task's index in its stage.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  lastAttempt:
                                    description: The highest attempt that has ended.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  others:
                                    description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                                    type: string
                                required:
                                - failures
                                - index
                                - lastAttempt
                                type: object
                              type: array
                            reused:
                              description: The finished tasks that took the result of an earlier job.
                              type: string
                            total:
                              description: How many tasks there are.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            winners:
                              additionalProperties:
                                type: string
                              description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                              type: object
                            withFiles:
                              description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                              type: string
                          required:
                          - total
                          type: object
                        merge:
                          description: One task per group of map tasks, if their runs are merged.
                          properties:
                            done:
                              description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                              type: string
                            highestAttempt:
                              description: The highest attempt that any task has been given.
                              format: uint32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            retries:
                              description: The unfinished tasks that have lost an attempt.
                              items:
                                description: The history of an unfinished task.
                                properties:
                                  counted:
                                    description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                                    type: boolean
                                  failures:
                                    description: How many attempts count against `maxAttempts`.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  index:
                                    description: The task's index in its stage.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  lastAttempt:
                                    description: The highest attempt that has ended.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  others:
                                    description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                                    type: string
                                required:
                                - failures
                                - index
                                - lastAttempt
                                type: object
                              type: array
                            reused:
                              description: The finished tasks that took the result of an earlier job.
                              type: string
                            total:
                              description: How many tasks there are.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            winners:
                              additionalProperties:
                                type: string
                              description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                              type: object
                            withFiles:
                              description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                              type: string
                          required:
                          - total
                          type: object
                        name:
                          description: The step's name. One that Slatemill adds, to parse an input or to write an output, starts with that verb.
                          type: string
                        number:
                          description: Its number in the names of tasks.
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                        reduce:
                          description: One task per partition.
                          properties:
                            done:
                              description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                              type: string
                            highestAttempt:
                              description: The highest attempt that any task has been given.
                              format: uint32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            retries:
                              description: The unfinished tasks that have lost an attempt.
                              items:
                                description: The history of an unfinished task.
                                properties:
                                  counted:
                                    description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                                    type: boolean
                                  failures:
                                    description: How many attempts count against `maxAttempts`.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  index:
                                    description: The task's index in its stage.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  lastAttempt:
                                    description: The highest attempt that has ended.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  others:
                                    description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                                    type: string
                                required:
                                - failures
                                - index
                                - lastAttempt
                                type: object
                              type: array
                            reused:
                              description: The finished tasks that took the result of an earlier job.
                              type: string
                            total:
                              description: How many tasks there are.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            winners:
                              additionalProperties:
                                type: string
                              description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                              type: object
                            withFiles:
                              description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                              type: string
                          required:
                          - total
                          type: object
                        round:
                          description: The round that these tasks are of, if the step is repeated.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      required:
                      - name
                      - number
                      type: object
                    type: array
                  publish:
                    description: Making the parts visible.
                    properties:
                      done:
                        description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                        type: string
                      highestAttempt:
                        description: The highest attempt that any task has been given.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      retries:
                        description: The unfinished tasks that have lost an attempt.
                        items:
                          description: The history of an unfinished task.
                          properties:
                            counted:
                              description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                              type: boolean
                            failures:
                              description: How many attempts count against `maxAttempts`.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            index:
                              description: The task's index in its stage.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            lastAttempt:
                              description: The highest attempt that has ended.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            others:
                              description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                              type: string
                          required:
                          - failures
                          - index
                          - lastAttempt
                          type: object
                        type: array
                      reused:
                        description: The finished tasks that took the result of an earlier job.
                        type: string
                      total:
                        description: How many tasks there are.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      winners:
                        additionalProperties:
                          type: string
                        description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                        type: object
                      withFiles:
                        description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                        type: string
                    required:
                    - total
                    type: object
                  reduce:
                    description: "In a job of one step: one task per partition."
                    properties:
                      done:
                        description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                        type: string
                      highestAttempt:
                        description: The highest attempt that any task has been given.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      retries:
                        description: The unfinished tasks that have lost an attempt.
                        items:
                          description: The history of an unfinished task.
                          properties:
                            counted:
                              description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                              type: boolean
                            failures:
                              description: How many attempts count against `maxAttempts`.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            index:
                              description: The task's index in its stage.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            lastAttempt:
                              description: The highest attempt that has ended.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            others:
                              description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                              type: string
                          required:
                          - failures
                          - index
                          - lastAttempt
                          type: object
                        type: array
                      reused:
                        description: The finished tasks that took the result of an earlier job.
                        type: string
                      total:
                        description: How many tasks there are.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      winners:
                        additionalProperties:
                          type: string
                        description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                        type: object
                      withFiles:
                        description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                        type: string
                    required:
                    - total
                    type: object
                  rounds:
                    description: "With `repeat`: how far it has come."
                    nullable: true
                    properties:
                      counters:
                        additionalProperties:
                          format: int64
                          type: integer
                        description: What it has counted.
                        type: object
                      finished:
                        default: false
                        description: Whether it has ended, and was the last.
                        type: boolean
                      round:
                        description: The present round, from 1.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      withFiles:
                        description: The attempts of earlier rounds that have files to publish.
                        items:
                          description: One attempt at one task, written `map-7.2`. It names everything that the attempt writes.
                          properties:
                            attempt:
                              description: Which try at the task this is, from 1.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            task:
                              description: "The task: `plan`, `map-7`, `reduce-0`, `publish` or `clean`; in a pipeline, as in `round3-step2-map-7`."
                              type: string
                          required:
                          - attempt
                          - task
                          type: object
                        type: array
                    required:
                    - round
                    type: object
                  splits:
                    description: "With `repeat`: how many splits each input has."
                    items:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    type: array
                  steps:
                    description: A pipeline's steps. The tasks of the first are `step1-map-0` and so on.
                    items:
                      description: The tasks of one of a pipeline's steps.
                      properties:
                        map:
                          description: One task per split, or per task whose result the step reads.
                          properties:
                            done:
                              description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                              type: string
                            highestAttempt:
                              description: The highest attempt that any task has been given.
                              format: uint32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            retries:
                              description: The unfinished tasks that have lost an attempt.
                              items:
                                description: The history of an unfinished task.
                                properties:
                                  counted:
                                    description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                                    type: boolean
                                  failures:
                                    description: How many attempts count against `maxAttempts`.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  index:
                                    description: The task's index in its stage.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  lastAttempt:
                                    description: The highest attempt that has ended.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  others:
                                    description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                                    type: string
                                required:
                                - failures
                                - index
                                - lastAttempt
                                type: object
                              type: array
                            reused:
                              description: The finished tasks that took the result of an earlier job.
                              type: string
                            total:
                              description: How many tasks there are.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            winners:
                              additionalProperties:
                                type: string
                              description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                              type: object
                            withFiles:
                              description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                              type: string
                          required:
                          - total
                          type: object
                        merge:
                          description: One task per group of map tasks, if their runs are merged.
                          properties:
                            done:
                              description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                              type: string
                            highestAttempt:
                              description: The highest attempt that any task has been given.
                              format: uint32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            retries:
                              description: The unfinished tasks that have lost an attempt.
                              items:
                                description: The history of an unfinished task.
                                properties:
                                  counted:
                                    description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                                    type: boolean
                                  failures:
                                    description: How many attempts count against `maxAttempts`.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  index:
                                    description: The task's index in its stage.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  lastAttempt:
                                    description: The highest attempt that has ended.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  others:
                                    description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                                    type: string
                                required:
                                - failures
                                - index
                                - lastAttempt
                                type: object
                              type: array
                            reused:
                              description: The finished tasks that took the result of an earlier job.
                              type: string
                            total:
                              description: How many tasks there are.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            winners:
                              additionalProperties:
                                type: string
                              description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                              type: object
                            withFiles:
                              description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                              type: string
                          required:
                          - total
                          type: object
                        name:
                          description: The step's name. One that Slatemill adds, to parse an input or to write an output, starts with that verb.
                          type: string
                        number:
                          description: Its number in the names of tasks.
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                        reduce:
                          description: One task per partition.
                          properties:
                            done:
                              description: The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
                              type: string
                            highestAttempt:
                              description: The highest attempt that any task has been given.
                              format: uint32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            retries:
                              description: The unfinished tasks that have lost an attempt.
                              items:
                                description: The history of an unfinished task.
                                properties:
                                  counted:
                                    description: Whether the task committed once and its output was lost, so that its counters are already in the totals.
                                    type: boolean
                                  failures:
                                    description: How many attempts count against `maxAttempts`.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  index:
                                    description: The task's index in its stage.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  lastAttempt:
                                    description: The highest attempt that has ended.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  others:
                                    description: Other tasks with the same history, as ranges. Used only while the stage has over 100 retries.
                                    type: string
                                required:
                                - failures
                                - index
                                - lastAttempt
                                type: object
                              type: array
                            reused:
                              description: The finished tasks that took the result of an earlier job.
                              type: string
                            total:
                              description: How many tasks there are.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            winners:
                              additionalProperties:
                                type: string
                              description: The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
                              type: object
                            withFiles:
                              description: "The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`."
                              type: string
                          required:
                          - total
                          type: object
                        round:
                          description: The round that these tasks are of, if the step is repeated.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      required:
                      - name
                      - number
                      type: object
                    type: array
                type: object
              term:
                description: The term of the operator that owns the job. One with an earlier term may no longer act on it.
                format: uint64
                minimum: 0.0
                type: integer
              timings:
                additionalProperties:
                  description: The time of a step's committed tasks, added up over all workers and rounds.
                  properties:
                    functionMillis:
                      default: 0
                      description: In its functions, or waiting for them.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    largestKeys:
                      description: The keys that were a quarter or more of a reduce task's records, and over a thousand, largest first.
                      items:
                        description: The size of a key's group. The key itself is in the job's logs.
                        properties:
                          records:
                            description: About how many records it had.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          task:
                            description: The task that reduced it.
                            type: string
                        required:
                        - records
                        - task
                        type: object
                      type: array
                    readMillis:
                      default: 0
                      description: Fetching and decoding its input, code and tables.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    shuffleMillis:
                      default: 0
                      description: Sorting, storing, fetching and merging runs.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    slowest:
                      description: Its slowest tasks, slowest first.
                      items:
                        description: How long a task took.
                        properties:
                          input:
                            description: What a map task read.
                            type: string
                          millis:
                            description: Its time.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          task:
                            description: The task.
                            type: string
                        required:
                        - millis
                        - task
                        type: object
                      type: array
                    writeMillis:
                      default: 0
                      description: Encoding and storing its results.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  type: object
                description: Where the time went, by the name of the step.
                type: object
              warnings:
                description: The first few things that did not stop the job but may surprise.
                items:
                  type: string
                type: array
              workers:
                default: 0
                description: How many worker pods there are.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: MapReduceJob
        type: object
        x-kubernetes-validations:
        - message: spec.image cannot change once the job has begun; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue() || oldSelf.?status.?tasks.?plan.?done.hasValue()) || (has(self.spec.image) ? has(oldSelf.spec.image) && self.spec.image == oldSelf.spec.image : !(has(oldSelf.spec.image)))"
        - message: spec.env cannot change once the job has begun; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue() || oldSelf.?status.?tasks.?plan.?done.hasValue()) || (has(self.spec.env) ? has(oldSelf.spec.env) && self.spec.env == oldSelf.spec.env : !(has(oldSelf.spec.env)))"
        - message: spec.storage.bucket cannot change once the job has begun; delete the job and apply it again
          rule: "!(oldSelf.?status.?completionTime.hasValue() || oldSelf.?status.?tasks.?plan.?done.hasValue()) || (has(self.spec.storage) && has(self.spec.storage.bucket) ? has(oldSelf.spec.storage) && has(oldSelf.spec.storage.bucket) && self.spec.storage.bucket == oldSelf.spec.storage.bucket : !(has(oldSelf.spec.storage) && has(oldSelf.spec.storage.bucket)))"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.workers
        statusReplicasPath: .status.workers
      status: {}
