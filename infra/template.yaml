# Intrinsic functions are in their long form, so that `rowfold deploy` can read this as plain YAML.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: A rowfold function with its store, stream mappings, alarms and dashboard

Parameters:
  CodeBucket:
    Type: String
    Description: The bucket that holds the function's zip
  CodeKey:
    Type: String
    Description: The key of that zip
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  Store:
    Type: String
    Description: The table for rows. The rest goes in a second table, with -state after this name
    AllowedPattern: "[A-Za-z0-9_.-]{3,100}"
  CreateStore:
    Type: String
    Description: Set to false if the two tables exist already
    Default: "true"
    AllowedValues: ["true", "false"]
  PostgresUrl:
    Type: String
    Description: A Postgres store to fill in place of the two tables. The URL must not hold a password
    Default: ""
  SecretArn:
    Type: String
    Description: The secret in Secrets Manager that holds the password for PostgresUrl
    Default: ""
  SecretKeyArn:
    Type: String
    Description: The customer-managed KMS key of that secret
    Default: ""
  SubnetIds:
    Type: CommaDelimitedList
    Description: The subnets for the function, if it must run in a VPC
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: The function's security groups in that VPC
    Default: ""
  StreamArns:
    Type: CommaDelimitedList
    Description: The streams that the function may read
  SourceTableArns:
    Type: CommaDelimitedList
    Description: The tables that views read
    Default: ""
  Sources:
    Type: String
    Description: Real table names, as name=RealName,...
    Default: ""
  EventsTable:
    Type: String
    Description: The table of events that folds read
    Default: ""
  RunsJobs:
    Type: String
    Description: Whether the app has effects, which need the sweep
    Default: "false"
    AllowedValues: ["true", "false"]
  LeavesPendingWork:
    Type: String
    Description: Whether views can leave work for the sweep, as leaves_pending_work in `rowfold check --json` says
    Default: "true"
    AllowedValues: ["true", "false"]
  SinkArns:
    Type: CommaDelimitedList
    Description: The queues and buses that views publish to
    Default: ""
  OtherSinkArns:
    Type: CommaDelimitedList
    Description: The queues and buses that effects written in Rust are sent to
    Default: ""
  TableKeyArns:
    Type: CommaDelimitedList
    Description: The customer-managed KMS keys of the source tables, the events table and the store
    Default: ""
  QueueKeyArns:
    Type: CommaDelimitedList
    Description: The customer-managed KMS keys of the queues in SinkArns and OtherSinkArns
    Default: ""
  JobsOverdueAlarmSeconds:
    Type: Number
    Default: 900
  OnPoison:
    Type: String
    Default: halt
    AllowedValues: [halt, park]
  LogLevel:
    Type: String
    Default: info
    AllowedValues: [error, warn, info, debug, trace]
  LogRetentionDays:
    Type: Number
    Default: 30
  MemorySize:
    Type: Number
    Default: 512
    MinValue: 128
  Timeout:
    Type: Number
    Default: 120
    MinValue: 10
    MaxValue: 900
  BatchSize:
    Type: Number
    Default: 1000
    MinValue: 1
    MaxValue: 10000
  BatchingWindowSeconds:
    Type: Number
    Default: 1
    MinValue: 0
    MaxValue: 300
  ParallelizationFactor:
    Type: Number
    Default: 1
    MinValue: 1
    MaxValue: 10
  AutoBackfill:
    Type: String
    Description: Whether the function fills incomplete views by itself
    Default: "true"
    AllowedValues: ["true", "false"]
  BackfillSegments:
    Type: Number
    Description: How many invocations scan at once
    Default: 4
    MinValue: 1
    MaxValue: 100
  BackfillMaxUnits:
    Type: Number
    Description: The read and write units that a backfill may use each second, in all
    Default: 2000
    MinValue: 1
    MaxValue: 1000000
  BackfillDelaySeconds:
    Type: Number
    Description: The time that a changed event filter gets to take effect before a scan starts
    Default: 90
    MinValue: 0
    MaxValue: 600
  AuditSchedule:
    Type: String
    Description: When to audit every projection, such as rate(1 day). Never, if it is empty
    Default: ""
  Audit:
    Type: String
    Default: verify
    AllowedValues: [verify, repair]
  # The function does not start with a bad age. A pattern can keep to its minimum of an hour only with a single unit.
  VacuumOlderThan:
    Type: String
    Description: A daily vacuum removes the ledger entries of items deleted longer ago than this. Never, if it is empty
    Default: ""
    AllowedPattern: "^([1-9][0-9]{0,4} ?(h|hours?|d|days?|w|weeks?))?$"
    ConstraintDescription: must be empty, or a whole number of hours, days or weeks, from 1 to 99999, such as 36h or 7 days
  IteratorAgeAlarmMilliseconds:
    Type: Number
    Default: 300000
  AlarmTopicArn:
    Type: String
    Description: An SNS topic that the alarms notify
    Default: ""

# An empty list has one empty member. Fn::Join would tell too, but ministack does not evaluate it here.
Conditions:
  OwnsStore: {Fn::Equals: [{Ref: CreateStore}, "true"]}
  HasPostgres: {Fn::Not: [{Fn::Equals: [{Ref: PostgresUrl}, ""]}]}
  HasSecret: {Fn::Not: [{Fn::Equals: [{Ref: SecretArn}, ""]}]}
  HasSecretKey: {Fn::Not: [{Fn::Equals: [{Ref: SecretKeyArn}, ""]}]}
  HasVpc: {Fn::Not: [{Fn::Equals: [{Fn::Select: [0, {Ref: SubnetIds}]}, ""]}]}
  HasViews: {Fn::Not: [{Fn::Equals: [{Fn::Select: [0, {Ref: SourceTableArns}]}, ""]}]}
  HasSources: {Fn::Not: [{Fn::Equals: [{Ref: Sources}, ""]}]}
  HasEvents: {Fn::Not: [{Fn::Equals: [{Ref: EventsTable}, ""]}]}
  HasJobs: {Fn::Equals: [{Ref: RunsJobs}, "true"]}
  HasVacuum: {Fn::Not: [{Fn::Equals: [{Ref: VacuumOlderThan}, ""]}]}
  HasSweep:
    Fn::Or:
      - Fn::Equals: [{Ref: RunsJobs}, "true"]
      - Fn::Equals: [{Ref: LeavesPendingWork}, "true"]
      - Condition: HasVacuum
  HasBackfill:
    Fn::And:
      - Condition: HasViews
      - Fn::Equals: [{Ref: AutoBackfill}, "true"]
  HasAudits: {Fn::Not: [{Fn::Equals: [{Ref: AuditSchedule}, ""]}]}
  HasSinks: {Fn::Not: [{Fn::Equals: [{Fn::Select: [0, {Ref: SinkArns}]}, ""]}]}
  HasOtherSinks: {Fn::Not: [{Fn::Equals: [{Fn::Select: [0, {Ref: OtherSinkArns}]}, ""]}]}
  HasTableKeys: {Fn::Not: [{Fn::Equals: [{Fn::Select: [0, {Ref: TableKeyArns}]}, ""]}]}
  HasQueueKeys: {Fn::Not: [{Fn::Equals: [{Fn::Select: [0, {Ref: QueueKeyArns}]}, ""]}]}
  HasAlarmTopic: {Fn::Not: [{Fn::Equals: [{Ref: AlarmTopicArn}, ""]}]}

Resources:
  RowsTable:
    Type: AWS::DynamoDB::Table
    Condition: OwnsStore
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: {Ref: Store}
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}

  StateTable:
    Type: AWS::DynamoDB::Table
    Condition: OwnsStore
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: {Fn::Sub: "${Store}-state"}
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}

  # S3 is the only failure destination that keeps the records themselves.
  FailureBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, ExpirationInDays: 30}

  # The function sends itself the parts of a backfill or an audit through this.
  Tasks:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: {Fn::Sub: "${AWS::StackName}-tasks.fifo"}
      FifoQueue: true
      DelaySeconds: {Ref: BackfillDelaySeconds}
      # It must outlast the longest invocation, or a task would come again while it runs.
      VisibilityTimeout: 960
      # Audits wait for each other.
      MessageRetentionPeriod: 43200

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: {Fn::Sub: "/aws/lambda/${AWS::StackName}"}
      RetentionInDays: {Ref: LogRetentionDays}

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: rowfold
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # TransactWriteItems and TransactGetItems have no action of their own: each part is authorized.
              - Fn::If:
                  - HasPostgres
                  - Ref: AWS::NoValue
                  - Sid: Store
                    Effect: Allow
                    Action:
                      - dynamodb:DescribeTable
                      - dynamodb:BatchGetItem
                      - dynamodb:GetItem
                      - dynamodb:Query
                      - dynamodb:Scan
                      - dynamodb:PutItem
                      - dynamodb:DeleteItem
                      - dynamodb:ConditionCheckItem
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Store}
                      - Fn::Sub: arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Store}-state
              - Fn::If:
                  - HasSecret
                  - Sid: Secret
                    Effect: Allow
                    Action: secretsmanager:GetSecretValue
                    Resource: {Ref: SecretArn}
                  - Ref: AWS::NoValue
              - Fn::If:
                  - HasSecretKey
                  - Sid: SecretKey
                    Effect: Allow
                    Action: [kms:Decrypt]
                    Resource: {Ref: SecretKeyArn}
                    Condition:
                      StringLike:
                        kms:ViaService: secretsmanager.*.amazonaws.com
                  - Ref: AWS::NoValue
              # Lambda makes the function's network interfaces with this role, and asks for them on every resource.
              - Fn::If:
                  - HasVpc
                  - Sid: Network
                    Effect: Allow
                    Action:
                      - ec2:CreateNetworkInterface
                      - ec2:DescribeNetworkInterfaces
                      - ec2:DescribeSubnets
                      - ec2:DeleteNetworkInterface
                      - ec2:AssignPrivateIpAddresses
                      - ec2:UnassignPrivateIpAddresses
                    Resource: "*"
                  - Ref: AWS::NoValue
              - Fn::If:
                  - HasViews
                  - Sid: SourceTables
                    Effect: Allow
                    Action: [dynamodb:DescribeTable, dynamodb:Scan, dynamodb:BatchGetItem]
                    Resource: {Ref: SourceTableArns}
                  - Ref: AWS::NoValue
              - Fn::If:
                  - HasEvents
                  - Sid: Events
                    Effect: Allow
                    Action: [dynamodb:DescribeTable, dynamodb:Query, dynamodb:Scan]
                    Resource:
                      Fn::Sub: arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${EventsTable}
                  - Ref: AWS::NoValue
              # AWS would take the buses' own ARNs here, and sqs:SendMessage below. ministack takes neither.
              - Fn::If:
                  - HasJobs
                  - Sid: FindBuses
                    Effect: Allow
                    Action: events:DescribeEventBus
                    Resource:
                      Fn::Sub: arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:*
                  - Ref: AWS::NoValue
              - Fn::If:
                  - HasSinks
                  - Sid: Sinks
                    Effect: Allow
                    Action: [sqs:GetQueueUrl, "sqs:SendMessage*", events:PutEvents]
                    Resource: {Ref: SinkArns}
                  - Ref: AWS::NoValue
              - Fn::If:
                  - HasOtherSinks
                  - Sid: OtherSinks
                    Effect: Allow
                    Action: [sqs:GetQueueUrl, "sqs:SendMessage*", events:PutEvents]
                    Resource: {Ref: OtherSinkArns}
                  - Ref: AWS::NoValue
              # Reads, writes and the stream all need only this: DynamoDB encrypts with a table key that it decrypts.
              - Fn::If:
                  - HasTableKeys
                  - Sid: TableKeys
                    Effect: Allow
                    Action: [kms:Decrypt]
                    Resource: {Ref: TableKeyArns}
                    Condition:
                      StringLike:
                        kms:ViaService: dynamodb.*.amazonaws.com
                  - Ref: AWS::NoValue
              - Fn::If:
                  - HasQueueKeys
                  - Sid: QueueKeys
                    Effect: Allow
                    Action: [kms:Decrypt, kms:GenerateDataKey]
                    Resource: {Ref: QueueKeyArns}
                    Condition:
                      StringLike:
                        kms:ViaService: sqs.*.amazonaws.com
                  - Ref: AWS::NoValue
              - Sid: Streams
                Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: {Ref: StreamArns}
              # Lambda demands this action, and it cannot be limited to a resource.
              - Sid: ListStreams
                Effect: Allow
                Action: dynamodb:ListStreams
                Resource: "*"
              # A backfill first checks the function's own mappings. This action takes no resource either.
              - Sid: ListMappings
                Effect: Allow
                Action: lambda:ListEventSourceMappings
                Resource: "*"
              - Sid: Tasks
                Effect: Allow
                Action: [sqs:SendMessage, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: {Fn::GetAtt: [Tasks, Arn]}
              - Sid: Failures
                Effect: Allow
                Action: [s3:PutObject, s3:ListBucket]
                Resource:
                  - Fn::GetAtt: [FailureBucket, Arn]
                  - Fn::Sub: ${FailureBucket.Arn}/*
                Condition:
                  StringEquals:
                    s3:ResourceAccount: {Ref: AWS::AccountId}
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: {Fn::GetAtt: [Logs, Arn]}

  Function:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: {Ref: AWS::StackName}
      CodeUri: {Bucket: {Ref: CodeBucket}, Key: {Ref: CodeKey}}
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [{Ref: Architecture}]
      MemorySize: {Ref: MemorySize}
      Timeout: {Ref: Timeout}
      Role: {Fn::GetAtt: [Role, Arn]}
      # Naming the tables makes the function wait for them. DependsOn cannot be conditional.
      Description:
        Fn::If:
          - OwnsStore
          - Fn::Sub: rowfold, writing to ${RowsTable} and ${StateTable}
          - Fn::If:
              - HasPostgres
              - rowfold, writing to Postgres
              - Fn::Sub: rowfold, writing to ${Store} and ${Store}-state
      VpcConfig:
        Fn::If:
          - HasVpc
          - {SubnetIds: {Ref: SubnetIds}, SecurityGroupIds: {Ref: SecurityGroupIds}}
          - Ref: AWS::NoValue
      Environment:
        Variables:
          ROWFOLD_STORE: {Fn::If: [HasPostgres, {Ref: PostgresUrl}, {Fn::Sub: "dynamodb://${Store}"}]}
          ROWFOLD_PASSWORD_SECRET: {Fn::If: [HasSecret, {Ref: SecretArn}, {Ref: AWS::NoValue}]}
          ROWFOLD_EVENTS: {Fn::If: [HasEvents, {Fn::Sub: "dynamodb://${EventsTable}"}, {Ref: AWS::NoValue}]}
          ROWFOLD_SOURCES: {Fn::If: [HasSources, {Ref: Sources}, {Ref: AWS::NoValue}]}
          ROWFOLD_ON_POISON: {Ref: OnPoison}
          ROWFOLD_LOG: {Ref: LogLevel}
          ROWFOLD_TASK_QUEUE: {Ref: Tasks}
          ROWFOLD_AUTO_BACKFILL: {Ref: AutoBackfill}
          ROWFOLD_BACKFILL_SEGMENTS: {Ref: BackfillSegments}
          ROWFOLD_BACKFILL_MAX_UNITS: {Ref: BackfillMaxUnits}
          ROWFOLD_VACUUM_OLDER_THAN: {Fn::If: [HasVacuum, {Ref: VacuumOlderThan}, {Ref: AWS::NoValue}]}

  # `rowfold deploy` repeats each resource whose name starts with StreamMapping for every table, and
  # fills in EventSourceArn and FilterCriteria. As it stands, it maps the first stream unfiltered.
  StreamMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: {Ref: Function}
      EventSourceArn: {Fn::Select: [0, {Ref: StreamArns}]}
      # LATEST can miss records while a mapping is being created or updated.
      StartingPosition: TRIM_HORIZON
      # Without this, Lambda takes a reply that lists failures for a success.
      FunctionResponseTypes: [ReportBatchItemFailures]
      BisectBatchOnFunctionError: true
      # Only age ends the retries: 23 hours, so that a record reaches S3 before the stream drops it.
      MaximumRetryAttempts: -1
      MaximumRecordAgeInSeconds: 82800
      DestinationConfig:
        OnFailure:
          Destination: {Fn::GetAtt: [FailureBucket, Arn]}
      BatchSize: {Ref: BatchSize}
      MaximumBatchingWindowInSeconds: {Ref: BatchingWindowSeconds}
      ParallelizationFactor: {Ref: ParallelizationFactor}
      MetricsConfig:
        Metrics: [EventCount]

  StreamMappingDiscardAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda gave up on records and put them in the failure bucket. Replay them.
      Namespace: AWS/Lambda
      MetricName: OnFailureDestinationDeliveredEventCount
      Dimensions: [{Name: EventSourceMappingUUID, Value: {Ref: StreamMapping}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  # IteratorAge is measured only when the function is invoked. An empty poll reports 0 here, so only a
  # mapping that has stopped reports nothing.
  StreamMappingStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda has stopped polling a stream, which keeps records for 24 hours. Run `rowfold check --function`.
      Namespace: AWS/Lambda
      MetricName: PolledEventCount
      Dimensions: [{Name: EventSourceMappingUUID, Value: {Ref: StreamMapping}}]
      Statistic: SampleCount
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  # Effects and pending work are done straight after their commit. This finds what a crash or a failure left.
  # It also runs the vacuum.
  Sweep:
    Type: AWS::Events::Rule
    Condition: HasSweep
    Properties:
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: sweep
          Arn: {Fn::GetAtt: [Function, Arn]}
          Input: '{"rowfold": "sweep"}'

  SweepPermission:
    Type: AWS::Lambda::Permission
    Condition: HasSweep
    Properties:
      FunctionName: {Ref: Function}
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: {Fn::GetAtt: [Sweep, Arn]}

  TaskMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: {Ref: Function}
      EventSourceArn: {Fn::GetAtt: [Tasks, Arn]}
      # One task may take a whole invocation.
      BatchSize: 1

  BackfillRule:
    Type: AWS::Events::Rule
    Condition: HasBackfill
    Properties:
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: backfill
          Arn: {Fn::GetAtt: [Function, Arn]}
          Input: '{"rowfold": "backfill"}'

  BackfillPermission:
    Type: AWS::Lambda::Permission
    Condition: HasBackfill
    Properties:
      FunctionName: {Ref: Function}
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: {Fn::GetAtt: [BackfillRule, Arn]}

  AuditRule:
    Type: AWS::Events::Rule
    Condition: HasAudits
    Properties:
      ScheduleExpression: {Ref: AuditSchedule}
      Targets:
        - Id: audit
          Arn: {Fn::GetAtt: [Function, Arn]}
          Input: {Fn::Sub: '{"rowfold": "${Audit}"}'}

  AuditPermission:
    Type: AWS::Lambda::Permission
    Condition: HasAudits
    Properties:
      FunctionName: {Ref: Function}
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: {Fn::GetAtt: [AuditRule, Arn]}

  DriftAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAudits
    Properties:
      AlarmDescription: An audit found rows that differ from their source. Run `rowfold verify`.
      Namespace: rowfold
      MetricName: Drift
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  AuditFailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAudits
    Properties:
      AlarmDescription: An audit has failed. Read the function's log.
      Namespace: rowfold
      MetricName: AuditFailures
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  # A few failures are usual while a deploy changes the function and then its mappings.
  BackfillFailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasBackfill
    Properties:
      AlarmDescription: A backfill keeps failing. Read the function's log.
      Namespace: rowfold
      MetricName: BackfillFailures
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  # Only the sweep reports this metric, so a sweep that has stopped raises the alarm too.
  JobsOverdueAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasJobs
    Properties:
      AlarmDescription: Jobs are not being delivered, or the sweep does not run. Run `rowfold jobs list`.
      Namespace: rowfold
      MetricName: JobsOverdue
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: {Ref: JobsOverdueAlarmSeconds}
      TreatMissingData: breaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  DeadJobsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasJobs
    Properties:
      AlarmDescription: Jobs are out of attempts. Run `rowfold jobs list --dead`, then retry or discard them.
      Namespace: rowfold
      MetricName: DeadJobs
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  LostRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda gave up on records and could not put them in the failure bucket.
      Namespace: AWS/Lambda
      MetricName: DestinationDeliveryFailures
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  IteratorAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The rows are falling behind the stream.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: {Ref: IteratorAgeAlarmMilliseconds}
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The function crashes, times out or refuses to start. Read its log.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  # A reply that lists failed records does not count in Lambda's Errors.
  FailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Records keep failing and hold up their shard. Run `rowfold parked`.
      Namespace: rowfold
      MetricName: Failed
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  ParkedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Records were parked. Run `rowfold parked`, fix the cause, then `rowfold redrive`.
      Namespace: rowfold
      MetricName: Parked
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  # A rejection fails nothing and holds up nothing, so no other alarm sees it.
  RejectedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Items or events were rejected, and the rows leave them out. Run `rowfold parked`.
      Namespace: rowfold
      MetricName: Rejected
      Dimensions: [{Name: FunctionName, Value: {Ref: Function}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: {Fn::If: [HasAlarmTopic, [{Ref: AlarmTopicArn}], []]}

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      # Dashboard names are shared by all regions.
      DashboardName: {Fn::Sub: "${AWS::StackName}-${AWS::Region}"}
      DashboardBody:
        Fn::Sub: |
          {"widgets": [
            {"type": "metric", "width": 12, "height": 6, "properties": {
              "title": "Records", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["rowfold", "Applied", "FunctionName", "${Function}"],
              ["rowfold", "Duplicate", "FunctionName", "${Function}"],
              ["rowfold", "Rejected", "FunctionName", "${Function}"]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {
              "title": "Trouble", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["rowfold", "Failed", "FunctionName", "${Function}"],
              ["rowfold", "Parked", "FunctionName", "${Function}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Function}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Function}"]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {
              "title": "Lag (ms)", "stat": "Maximum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["rowfold", "Lag", "FunctionName", "${Function}"],
              ["AWS/Lambda", "IteratorAge", "FunctionName", "${Function}"]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {
              "title": "Capacity units", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["rowfold", "ReadUnits", "FunctionName", "${Function}"],
              ["rowfold", "WriteUnits", "FunctionName", "${Function}"]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {
              "title": "Extra work", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["rowfold", "Conflicts", "FunctionName", "${Function}"],
              ["rowfold", "HotRowWaits", "FunctionName", "${Function}"],
              ["rowfold", "GapReads", "FunctionName", "${Function}"]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {
              "title": "Duration (ms)", "stat": "p99", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${Function}"]]}}
          ]}

Outputs:
  Function:
    Value: {Ref: Function}
  Store:
    Value: {Fn::If: [HasPostgres, {Ref: PostgresUrl}, {Fn::Sub: "dynamodb://${Store}"}]}
  FailureBucket:
    Value: {Ref: FailureBucket}
  Dashboard:
    Value: {Ref: Dashboard}
