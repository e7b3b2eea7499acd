# The function sends itself the parts of a backfill or an audit through this.
resource "aws_sqs_queue" "tasks" {
  name          = "${var.name}-tasks.fifo"
  fifo_queue    = true
  delay_seconds = var.backfill_delay_seconds
  # It must outlast the longest invocation, or a task would come again while it runs.
  visibility_timeout_seconds = 960
  # Audits wait for each other.
  message_retention_seconds = 43200
}

resource "aws_lambda_event_source_mapping" "tasks" {
  function_name    = aws_lambda_function.function.arn
  event_source_arn = aws_sqs_queue.tasks.arn
  # One task may take a whole invocation.
  batch_size = 1

  depends_on = [aws_lambda_invocation.start]
}

locals {
  has_audits = var.audit_schedule != null && var.audit_schedule != ""
  has_vacuum = var.vacuum_older_than != ""

  rules = {
    for name, rule in {
      # Effects and pending work are done straight after their commit. This finds what a crash or a failure left.
      # It also runs the vacuum.
      sweep    = { event = "sweep", schedule = "rate(1 minute)", wanted = local.runs_jobs || local.package.leaves_pending_work || local.has_vacuum }
      backfill = { event = "backfill", schedule = "rate(1 minute)", wanted = var.auto_backfill }
      audit    = { event = var.audit, schedule = var.audit_schedule, wanted = local.has_audits }
    } : name => rule if rule.wanted
  }
}

resource "aws_cloudwatch_event_rule" "rule" {
  for_each = local.rules

  name_prefix         = "${substr(var.name, 0, 28)}-${each.key}-"
  schedule_expression = each.value.schedule
}

resource "aws_cloudwatch_event_target" "rule" {
  for_each = local.rules

  rule      = aws_cloudwatch_event_rule.rule[each.key].name
  target_id = each.key
  arn       = aws_lambda_function.function.arn
  input     = jsonencode({ rowfold = each.value.event })
}

resource "aws_lambda_permission" "rule" {
  for_each = local.rules

  statement_id  = each.key
  function_name = aws_lambda_function.function.function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.rule[each.key].arn
}
