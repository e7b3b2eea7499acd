resource "aws_iam_role" "function" {
  # Role names are shared by all regions.
  name_prefix = "${substr(var.name, 0, 37)}-"

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "lambda.amazonaws.com" }, Action = "sts:AssumeRole" }]
  })
}

resource "aws_iam_role_policy" "function" {
  name = "rowfold"
  role = aws_iam_role.function.name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for sid, statement in local.statements : merge({ Sid = sid, Effect = "Allow" }, statement) if length(statement.Resource) > 0
    ]
  })
}

locals {
  # A statement with no resource is left out.
  statements = {
    # TransactWriteItems and TransactGetItems have no action of their own: each part is authorized.
    Store = {
      Action = [
        "dynamodb:DescribeTable",
        "dynamodb:BatchGetItem",
        "dynamodb:GetItem",
        "dynamodb:Query",
        "dynamodb:Scan",
        "dynamodb:PutItem",
        "dynamodb:DeleteItem",
        "dynamodb:ConditionCheckItem",
      ]
      Resource = values(local.store_arns)
    }
    Secret = {
      Action   = ["secretsmanager:GetSecretValue"]
      Resource = var.postgres[*].secret_arn
    }
    SecretKey = {
      Action    = ["kms:Decrypt"]
      Resource  = compact(var.postgres[*].secret_key_arn)
      Condition = { StringLike = { "kms:ViaService" = "secretsmanager.*.amazonaws.com" } }
    }
    # Lambda makes the function's network interfaces with this role, and asks for them on every resource.
    Network = {
      Action = [
        "ec2:CreateNetworkInterface",
        "ec2:DescribeNetworkInterfaces",
        "ec2:DescribeSubnets",
        "ec2:DeleteNetworkInterface",
        "ec2:AssignPrivateIpAddresses",
        "ec2:UnassignPrivateIpAddresses",
      ]
      Resource = var.vpc == null ? [] : ["*"]
    }
    SourceTables = {
      Action   = ["dynamodb:DescribeTable", "dynamodb:Scan", "dynamodb:BatchGetItem"]
      Resource = values(var.tables)[*].arn
    }
    # AWS would take the buses' own ARNs here, and sqs:SendMessage below. ministack takes neither.
    FindBuses = {
      Action   = ["events:DescribeEventBus"]
      Resource = local.runs_jobs ? ["arn:${local.partition}:events:${local.region}:${local.account}:*"] : []
    }
    Sinks = {
      Action   = ["sqs:GetQueueUrl", "sqs:SendMessage*", "events:PutEvents"]
      Resource = concat(values(var.publish), var.other_sink_arns)
    }
    # Reads, writes and the stream all need only this: DynamoDB encrypts with a table key that it decrypts.
    TableKeys = {
      Action    = ["kms:Decrypt"]
      Resource  = var.table_key_arns
      Condition = { StringLike = { "kms:ViaService" = "dynamodb.*.amazonaws.com" } }
    }
    QueueKeys = {
      Action    = ["kms:Decrypt", "kms:GenerateDataKey"]
      Resource  = var.queue_key_arns
      Condition = { StringLike = { "kms:ViaService" = "sqs.*.amazonaws.com" } }
    }
    Streams = {
      Action   = ["dynamodb:DescribeStream", "dynamodb:GetRecords", "dynamodb:GetShardIterator"]
      Resource = values(terraform_data.stream)[*].input
    }
    # Lambda demands this action, and it cannot be limited to a resource.
    ListStreams = {
      Action   = ["dynamodb:ListStreams"]
      Resource = ["*"]
    }
    # A backfill first checks the function's own mappings. This action takes no resource either.
    ListMappings = {
      Action   = ["lambda:ListEventSourceMappings"]
      Resource = ["*"]
    }
    Tasks = {
      Action   = ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
      Resource = [aws_sqs_queue.tasks.arn]
    }
    Failures = {
      Action    = ["s3:PutObject", "s3:ListBucket"]
      Resource  = [aws_s3_bucket.failures.arn, "${aws_s3_bucket.failures.arn}/*"]
      Condition = { StringEquals = { "s3:ResourceAccount" = local.account } }
    }
    Logs = {
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = ["${aws_cloudwatch_log_group.function.arn}:*"]
    }
  }
}
