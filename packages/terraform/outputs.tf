output "store" {
  description = "The store's URL, for the command line's --store"
  value       = local.store_url
}

output "rows_table" {
  description = "The name of the table that has the rows, or null with Postgres"
  value       = try(local.store_tables.rows, null)
  depends_on  = [aws_dynamodb_table.store]
}

output "reader_policy" {
  description = "An IAM policy that lets its holder read rows and nothing else, or null with Postgres"
  value = var.postgres != null ? null : jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Action   = ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
      Resource = local.store_arns.rows
    }]
  })
}

output "function_name" {
  description = "The function's name"
  value       = aws_lambda_function.function.function_name
}

output "role_arn" {
  description = "The function's role, for the policy of a KMS key or a queue"
  value       = aws_iam_role.function.arn
}

output "failure_bucket" {
  description = "The bucket for records that Lambda gave up on"
  value       = aws_s3_bucket.failures.bucket
}

output "dashboard" {
  description = "The name of the CloudWatch dashboard"
  value       = aws_cloudwatch_dashboard.function.dashboard_name
}
