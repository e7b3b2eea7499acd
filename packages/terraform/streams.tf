# S3 is the only failure destination that keeps the records themselves.
resource "aws_s3_bucket" "failures" {
  bucket_prefix = "${lower(substr(var.name, 0, 27))}-failures-"
}

resource "aws_s3_bucket_public_access_block" "failures" {
  bucket                  = aws_s3_bucket.failures.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_lifecycle_configuration" "failures" {
  bucket = aws_s3_bucket.failures.id

  rule {
    id     = "expire"
    status = "Enabled"
    filter {}
    expiration {
      days = 30
    }
  }
}

# The function's role and the mappings take each stream from here, so neither is changed for one that will not do.
resource "terraform_data" "stream" {
  for_each = var.tables

  input = each.value.stream_arn

  lifecycle {
    # A table whose stream was turned off still has the last one's ARN.
    precondition {
      condition     = each.value.stream_enabled != false && length(compact([each.value.stream_arn])) > 0
      error_message = "Table `${each.key}` has no stream. Give it stream_enabled = true and stream_view_type = \"${local.stream_types[each.key][0]}\"."
    }

    precondition {
      condition     = length(setsubtract(compact([each.value.stream_view_type]), local.stream_types[each.key])) == 0
      error_message = "The stream of table `${each.key}` must be ${join(" or ", local.stream_types[each.key])}."
    }
  }
}

locals {
  stream_types = {
    for name, feed in local.feeds : name => feed.needs_old_image ? ["NEW_AND_OLD_IMAGES"] : ["NEW_IMAGE", "NEW_AND_OLD_IMAGES"]
  }
}

resource "aws_lambda_event_source_mapping" "stream" {
  for_each = var.tables

  function_name    = aws_lambda_function.function.arn
  event_source_arn = terraform_data.stream[each.key].input
  # LATEST can miss records while a mapping is being created or updated.
  starting_position = "TRIM_HORIZON"
  # Without this, Lambda takes a reply that lists failures for a success.
  function_response_types        = ["ReportBatchItemFailures"]
  bisect_batch_on_function_error = true
  # Only age ends the retries: 23 hours, so that a record reaches S3 before the stream drops it.
  maximum_retry_attempts             = -1
  maximum_record_age_in_seconds      = 82800
  batch_size                         = var.batch_size
  maximum_batching_window_in_seconds = var.batching_window_seconds
  parallelization_factor             = var.parallelization_factor

  destination_config {
    on_failure {
      destination_arn = aws_s3_bucket.failures.arn
    }
  }

  metrics_config {
    metrics = ["EventCount"]
  }

  dynamic "filter_criteria" {
    for_each = local.feeds[each.key].filter[*]
    content {
      dynamic "filter" {
        for_each = filter_criteria.value.Filters
        content {
          pattern = filter.value.Pattern
        }
      }
    }
  }

  depends_on = [aws_lambda_invocation.start]
}
