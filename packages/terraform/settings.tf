# What `rowfold deploy --set` takes, with the same defaults and limits as infra/template.yaml.

variable "batch_size" {
  description = "The most records in one invocation"
  type        = number
  default     = 1000
  nullable    = false

  validation {
    condition     = var.batch_size % 1 == 0 && var.batch_size >= 1 && var.batch_size <= 10000
    error_message = "batch_size takes a whole number, from 1 to 10000."
  }
}

variable "batching_window_seconds" {
  description = "How long Lambda waits to fill a batch"
  type        = number
  default     = 1
  nullable    = false

  validation {
    condition     = var.batching_window_seconds % 1 == 0 && var.batching_window_seconds >= 0 && var.batching_window_seconds <= 300
    error_message = "batching_window_seconds takes a whole number, from 0 to 300."
  }
}

variable "parallelization_factor" {
  description = "How many invocations work on one shard at once"
  type        = number
  default     = 1
  nullable    = false

  validation {
    condition     = var.parallelization_factor % 1 == 0 && var.parallelization_factor >= 1 && var.parallelization_factor <= 10
    error_message = "parallelization_factor takes a whole number, from 1 to 10."
  }
}

variable "memory_size" {
  description = "The function's memory, in MB"
  type        = number
  default     = 512
  nullable    = false

  validation {
    condition     = var.memory_size % 1 == 0 && var.memory_size >= 128
    error_message = "memory_size takes a whole number, from 128."
  }
}

variable "timeout" {
  description = "The function's timeout, in seconds"
  type        = number
  default     = 120
  nullable    = false

  validation {
    condition     = var.timeout % 1 == 0 && var.timeout >= 10 && var.timeout <= 900
    error_message = "timeout takes a whole number, from 10 to 900."
  }
}

variable "on_poison" {
  description = "What a record that always fails does"
  type        = string
  default     = "halt"
  nullable    = false

  validation {
    condition     = contains(["halt", "park"], var.on_poison)
    error_message = "on_poison takes one of halt, park."
  }
}

variable "auto_backfill" {
  description = "Whether the function fills incomplete views by itself"
  type        = bool
  default     = true
  nullable    = false
}

variable "backfill_segments" {
  description = "How many invocations scan at once"
  type        = number
  default     = 4
  nullable    = false

  validation {
    condition     = var.backfill_segments % 1 == 0 && var.backfill_segments >= 1 && var.backfill_segments <= 100
    error_message = "backfill_segments takes a whole number, from 1 to 100."
  }
}

variable "backfill_max_units" {
  description = "The read and write units that a backfill may use each second, in all"
  type        = number
  default     = 2000
  nullable    = false

  validation {
    condition     = var.backfill_max_units % 1 == 0 && var.backfill_max_units >= 1 && var.backfill_max_units <= 1000000
    error_message = "backfill_max_units takes a whole number, from 1 to 1000000."
  }
}

variable "backfill_delay_seconds" {
  description = "The time that a changed event filter gets to take effect before a scan starts"
  type        = number
  default     = 90
  nullable    = false

  validation {
    condition     = var.backfill_delay_seconds % 1 == 0 && var.backfill_delay_seconds >= 0 && var.backfill_delay_seconds <= 600
    error_message = "backfill_delay_seconds takes a whole number, from 0 to 600."
  }
}

variable "audit_schedule" {
  description = "When to audit every projection, such as rate(1 day). By default, never"
  type        = string
  default     = null
}

variable "audit" {
  description = "What that schedule runs"
  type        = string
  default     = "verify"
  nullable    = false

  validation {
    condition     = contains(["verify", "repair"], var.audit)
    error_message = "audit takes one of verify, repair."
  }
}

variable "vacuum_older_than" {
  description = "A daily vacuum removes the ledger entries of items deleted longer ago than this, such as 7 days. By default, never"
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^([1-9][0-9]{0,4} ?(h|hours?|d|days?|w|weeks?))?$", var.vacuum_older_than))
    error_message = "vacuum_older_than takes a whole number of hours, days or weeks, from 1 to 99999, such as 36h or 7 days."
  }
}

variable "log_level" {
  description = "The least severe messages that the function logs"
  type        = string
  default     = "info"
  nullable    = false

  validation {
    condition     = contains(["error", "warn", "info", "debug", "trace"], var.log_level)
    error_message = "log_level takes one of error, warn, info, debug, trace."
  }
}

variable "log_retention_days" {
  description = "How long the log is kept"
  type        = number
  default     = 30
  nullable    = false
}

variable "iterator_age_alarm_milliseconds" {
  description = "How far the rows may fall behind the stream before an alarm"
  type        = number
  default     = 300000
  nullable    = false
}

variable "jobs_overdue_alarm_seconds" {
  description = "How long a job may be due before an alarm"
  type        = number
  default     = 900
  nullable    = false
}

variable "alarm_topic_arn" {
  description = "An SNS topic that the alarms notify"
  type        = string
  default     = null
}

variable "other_sink_arns" {
  description = "The queues and buses that effects written in Rust are sent to"
  type        = list(string)
  default     = []
  nullable    = false
}
