resource "aws_cloudwatch_log_group" "function" {
  name              = "/aws/lambda/${var.name}"
  retention_in_days = var.log_retention_days
}

locals {
  secret_environment = var.postgres == null ? {} : { ROWFOLD_PASSWORD_SECRET = var.postgres.secret_arn }
  vacuum_environment = local.has_vacuum ? { ROWFOLD_VACUUM_OLDER_THAN = var.vacuum_older_than } : {}
}

resource "aws_lambda_function" "function" {
  function_name = var.name
  description   = "rowfold, writing to ${var.postgres == null ? "${local.store} and ${local.store}-state" : "Postgres"}"
  # The name comes from the contents, so a new name is what updates the code.
  filename      = "${local.zip_folder}/${local.package.digest}.zip"
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  architectures = [local.package.architecture]
  memory_size   = var.memory_size
  timeout       = var.timeout
  role          = aws_iam_role.function.arn

  environment {
    variables = merge(local.secret_environment, local.vacuum_environment, {
      ROWFOLD_STORE              = local.store_url
      ROWFOLD_SOURCES            = join(",", [for name, table in var.tables : "${name}=${table.name}"])
      ROWFOLD_ON_POISON          = var.on_poison
      ROWFOLD_LOG                = var.log_level
      ROWFOLD_TASK_QUEUE         = aws_sqs_queue.tasks.url
      ROWFOLD_AUTO_BACKFILL      = var.auto_backfill
      ROWFOLD_BACKFILL_SEGMENTS  = var.backfill_segments
      ROWFOLD_BACKFILL_MAX_UNITS = var.backfill_max_units
    })
  }

  dynamic "vpc_config" {
    for_each = var.vpc[*]
    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  depends_on = [aws_iam_role_policy.function, aws_dynamodb_table.store]

  lifecycle {
    precondition {
      condition     = length(local.missing_tables) == 0
      error_message = "The views read `${join("`, `", local.missing_tables)}`, which `tables` lacks."
    }

    precondition {
      condition     = length(local.missing_targets) == 0
      error_message = "The views publish to `${join("`, `", local.missing_targets)}`, which `publish` lacks. Give the ARN of each."
    }
  }
}

# A plan does not read the store. This fails the apply if the function refuses it. Every mapping must depend on this:
# a filter narrowed for SQL that is then refused would drop changes for good.
resource "aws_lambda_invocation" "start" {
  function_name = aws_lambda_function.function.function_name
  input         = jsonencode({ rowfold = "sweep" })

  triggers = {
    code        = local.package.digest
    environment = sha256(jsonencode(aws_lambda_function.function.environment))
    settings    = jsonencode([var.memory_size, var.timeout, var.vpc])
  }
}

# This saves a backfill up to a minute. A backfill checks the mappings, so it comes after them.
resource "aws_lambda_invocation" "backfill" {
  function_name = aws_lambda_function.function.function_name
  input         = jsonencode({ rowfold = "backfill" })
  triggers      = aws_lambda_invocation.start.triggers

  depends_on = [aws_lambda_event_source_mapping.stream, aws_lambda_event_source_mapping.tasks]
}
