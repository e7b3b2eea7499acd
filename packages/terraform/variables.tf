# What to deploy, and where. settings.tf has what can be tuned.

variable "name" {
  description = "The function's name. The store and the other resources are named after it"
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,63}$", var.name))
    error_message = "Expected a letter, then up to 63 letters, digits and hyphens."
  }
}

variable "views" {
  description = "The path of the SQL file"
  type        = string
  nullable    = false
}

variable "tables" {
  description = "Each aws_dynamodb_table resource or data source that views read, by the name that they use for it"
  type = map(object({
    name             = string
    arn              = string
    stream_arn       = string
    hash_key         = string
    range_key        = optional(string)
    stream_enabled   = optional(bool)
    stream_view_type = optional(string)
  }))
  nullable = false
}

variable "command" {
  description = "How to run the rowfold program, such as [\"npx\", \"rowfold\"]"
  type        = list(string)
  default     = ["rowfold"]
  nullable    = false
}

variable "arm64" {
  description = "Whether to take the installed function for arm64, in place of x86_64"
  type        = bool
  default     = false
  nullable    = false
}

variable "binary" {
  description = "The function's executable, in place of the installed one. The function gets its architecture"
  type        = string
  default     = null
}

variable "store" {
  description = "The table for rows, by default the function's name. The rest goes in a second table, with -state after this name"
  type        = string
  default     = null

  validation {
    condition     = var.postgres == null ? can(regex("^[A-Za-z0-9_.-]{3,100}$", coalesce(var.store, var.name))) : var.store == null
    error_message = "The store is a table's name, of 3 to 100 letters, digits, dots, hyphens and underscores. Leave it out with postgres."
  }
}

variable "create_store" {
  description = "Set to false if the two tables exist already"
  type        = bool
  default     = true
  nullable    = false
}

variable "deletion_protection" {
  description = "Whether DynamoDB refuses to delete the two tables. To destroy the rows, first apply with false"
  type        = bool
  default     = true
  nullable    = false
}

variable "postgres" {
  description = "A Postgres store to fill in place of the two tables. The secret in Secrets Manager holds its password"
  type = object({
    url              = string
    secret_arn       = string
    secret_key_arn   = optional(string)
    root_certificate = optional(string)
  })
  default = null

  validation {
    condition     = var.postgres == null ? true : can(regex("^postgres(ql)?://", var.postgres.url))
    error_message = "Expected a url such as postgres://USER@HOST:PORT/DATABASE."
  }

  validation {
    condition     = !can(regex("://[^@]*:[^@]*@|[?&]password=", var.postgres.url))
    error_message = "The url has a password, which anyone who can see the function could read. Keep it in the secret of secret_arn."
  }

  validation {
    condition     = !can(regex("[?&](password_file|sslcert|sslkey)=", var.postgres.url))
    error_message = "The function cannot read this machine's password_file, sslcert or sslkey. Keep a password in the secret of secret_arn."
  }

  validation {
    condition = (
      try(regex("[?&]sslrootcert=([^&]*)", var.postgres.url)[0], "system") == try(basename(var.postgres.root_certificate), "system")
    )
    error_message = "Give a root certificate's path as root_certificate, and just its file name as the url's sslrootcert."
  }
}

variable "vpc" {
  description = "The function's place in a VPC, if it needs one to reach Postgres"
  type = object({
    subnet_ids         = list(string)
    security_group_ids = list(string)
  })
  default = null

  validation {
    condition     = var.vpc == null ? true : length(var.vpc.subnet_ids) > 0 && length(var.vpc.security_group_ids) > 0
    error_message = "A function in a VPC needs a subnet and a security group."
  }
}

variable "publish" {
  description = "The ARN of each queue or bus that views publish to, by its name in the SQL, such as sqs:orders"
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition = alltrue([
      for target, arn in var.publish : try(
        "sqs:${regex("^arn:[^:]+:sqs:[^:]+:[^:]+:(.+)$", arn)[0]}",
        "eventbridge:${regex("^arn:[^:]+:events:[^:]+:[^:]+:event-bus/(.+)$", arn)[0]}",
        "",
      ) == target
    ])
    error_message = "Each key is sqs:QUEUE or eventbridge:BUS, and its value is the ARN of that queue or bus."
  }
}

variable "table_key_arns" {
  description = "The customer-managed KMS keys of the source tables and of an existing store"
  type        = list(string)
  default     = []
  nullable    = false
}

variable "queue_key_arns" {
  description = "The customer-managed KMS keys of the queues in publish and other_sink_arns"
  type        = list(string)
  default     = []
  nullable    = false
}
