locals {
  # `own` are rowfold's metrics, and `lambda` are Lambda's.
  widgets = [
    { title = "Records", stat = "Sum", own = ["Applied", "Duplicate", "Rejected"], lambda = [] },
    { title = "Trouble", stat = "Sum", own = ["Failed", "Parked"], lambda = ["Errors", "Throttles"] },
    { title = "Lag (ms)", stat = "Maximum", own = ["Lag"], lambda = ["IteratorAge"] },
    { title = "Capacity units", stat = "Sum", own = ["ReadUnits", "WriteUnits"], lambda = [] },
    { title = "Extra work", stat = "Sum", own = ["Conflicts", "HotRowWaits", "GapReads"], lambda = [] },
    { title = "Duration (ms)", stat = "p99", own = [], lambda = ["Duration"] },
  ]
}

resource "aws_cloudwatch_dashboard" "function" {
  # Dashboard names are shared by all regions.
  dashboard_name = "${var.name}-${local.region}"

  dashboard_body = jsonencode({
    widgets = [
      for widget in local.widgets : {
        type   = "metric"
        width  = 12
        height = 6
        properties = {
          title  = widget.title
          stat   = widget.stat
          period = 60
          region = local.region
          metrics = concat(
            [for metric in widget.own : ["rowfold", metric, "FunctionName", var.name]],
            [for metric in widget.lambda : ["AWS/Lambda", metric, "FunctionName", var.name]],
          )
        }
      }
    ]
  })
}
