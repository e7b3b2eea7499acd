locals {
  # By default, an alarm fires on any count above 0 in one minute.
  alarm_defaults = {
    wanted     = true
    namespace  = "rowfold"
    dimensions = { FunctionName = aws_lambda_function.function.function_name }
    statistic  = "Sum"
    period     = 60
    periods    = 1
    datapoints = null
    comparison = "GreaterThanThreshold"
    threshold  = 0
    if_missing = "notBreaching"
  }

  function_alarms = {
    Drift = {
      description = "An audit found rows that differ from their source. Run `rowfold verify`."
      wanted      = local.has_audits
      metric      = "Drift"
    }
    AuditFailures = {
      description = "An audit has failed. Read the function's log."
      wanted      = local.has_audits
      metric      = "AuditFailures"
      period      = 300
    }
    # A few failures are usual while an apply changes the function and then its mappings.
    BackfillFailures = {
      description = "A backfill keeps failing. Read the function's log."
      wanted      = var.auto_backfill
      metric      = "BackfillFailures"
      period      = 300
      periods     = 3
    }
    # Only the sweep reports this metric, so a sweep that has stopped raises the alarm too.
    JobsOverdue = {
      description = "Jobs are not being delivered, or the sweep does not run. Run `rowfold jobs list`."
      wanted      = local.runs_jobs
      metric      = "JobsOverdue"
      statistic   = "Maximum"
      period      = 300
      periods     = 2
      threshold   = var.jobs_overdue_alarm_seconds
      if_missing  = "breaching"
    }
    DeadJobs = {
      description = "Jobs are out of attempts. Run `rowfold jobs list --dead`, then retry or discard them."
      wanted      = local.runs_jobs
      metric      = "DeadJobs"
      statistic   = "Maximum"
      period      = 300
    }
    LostRecords = {
      description = "Lambda gave up on records and could not put them in the failure bucket."
      namespace   = "AWS/Lambda"
      metric      = "DestinationDeliveryFailures"
    }
    IteratorAge = {
      description = "The rows are falling behind the stream."
      namespace   = "AWS/Lambda"
      metric      = "IteratorAge"
      statistic   = "Maximum"
      periods     = 5
      datapoints  = 3
      threshold   = var.iterator_age_alarm_milliseconds
    }
    Errors = {
      description = "The function crashes, times out or refuses to start. Read its log."
      namespace   = "AWS/Lambda"
      metric      = "Errors"
      periods     = 5
      datapoints  = 3
    }
    # A reply that lists failed records does not count in Lambda's Errors.
    Failed = {
      description = "Records keep failing and hold up their shard. Run `rowfold parked`."
      metric      = "Failed"
      periods     = 5
      datapoints  = 3
    }
    Parked = {
      description = "Records were parked. Run `rowfold parked`, fix the cause, then `rowfold redrive`."
      metric      = "Parked"
    }
    # A rejection fails nothing and holds up nothing, so no other alarm sees it.
    Rejected = {
      description = "Items or events were rejected, and the rows leave them out. Run `rowfold parked`."
      metric      = "Rejected"
    }
  }

  mapping_alarms = [
    for table in keys(var.tables) : {
      "${table}-Discard" = {
        description = "Lambda gave up on records and put them in the failure bucket. Replay them."
        namespace   = "AWS/Lambda"
        metric      = "OnFailureDestinationDeliveredEventCount"
        dimensions  = { EventSourceMappingUUID = aws_lambda_event_source_mapping.stream[table].uuid }
      }
      # IteratorAge is measured only when the function is invoked. An empty poll reports 0 here, so only a
      # mapping that has stopped reports nothing.
      "${table}-Stopped" = {
        description = "Lambda has stopped polling a stream, which keeps records for 24 hours. Run `rowfold check --function`."
        namespace   = "AWS/Lambda"
        metric      = "PolledEventCount"
        dimensions  = { EventSourceMappingUUID = aws_lambda_event_source_mapping.stream[table].uuid }
        statistic   = "SampleCount"
        period      = 300
        periods     = 3
        comparison  = "LessThanThreshold"
        threshold   = 1
        if_missing  = "breaching"
      }
    }
  ]

  alarms = { for name, alarm in merge(local.function_alarms, local.mapping_alarms...) : name => merge(local.alarm_defaults, alarm) }
}

resource "aws_cloudwatch_metric_alarm" "alarm" {
  for_each = { for name, alarm in local.alarms : name => alarm if alarm.wanted }

  alarm_name          = "${var.name}-${each.key}Alarm"
  alarm_description   = each.value.description
  namespace           = each.value.namespace
  metric_name         = each.value.metric
  dimensions          = each.value.dimensions
  statistic           = each.value.statistic
  period              = each.value.period
  evaluation_periods  = each.value.periods
  datapoints_to_alarm = each.value.datapoints
  comparison_operator = each.value.comparison
  threshold           = each.value.threshold
  treat_missing_data  = each.value.if_missing
  alarm_actions       = compact([var.alarm_topic_arn])
}
