AWSTemplateFormatVersion: "2010-09-09"
Description: Callstep's queues, and the policies of its workers, handlers and job runners.

Parameters:
  ArtifactBucket:
    Type: String
    Default: ""
    AllowedPattern: "([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?"
    Description: An existing bucket that handlers may write and workers may read. Empty for none.
  FunctionPrefix:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9_-]*"
    Description: Workers may invoke the Lambda functions whose names begin so. Empty for none.
  EventQueueArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sqs:.+)?"
    Description: An existing queue in CALLSTEP_EVENTS_URL that workers may send to. Empty for none.
  EventBusArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:events:.+:event-bus/.+)?"
    Description: An existing bus in CALLSTEP_EVENTS_URL that workers may send to. Empty for none.
  JobRoleArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    Description: >-
      The role that job steps name, for a runner that creates them on SageMaker. Empty for none.
  AlarmTopic:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sns:.+)?"
    Description: The ARN of an SNS topic to tell when a dead-letter queue has a message.
  RequestReceives:
    Type: Number
    Default: 50
    MinValue: 10
    MaxValue: 1000
    Description: >-
      How often a request may be received before it is set aside. A crash counts, and so does
      each time that a busy or restarting handler hands it back.
  FunctionVisibility:
    Type: Number
    Default: 5400
    MinValue: 30
    MaxValue: 43200
    Description: >-
      Seconds until a request that a triggered Lambda function did not answer comes again. It
      must be at least the function's timeout; the default allows the longest.

Conditions:
  HasBucket: !Not [!Equals [!Ref ArtifactBucket, ""]]
  HasFunctions: !Not [!Equals [!Ref FunctionPrefix, ""]]
  HasEventQueue: !Not [!Equals [!Ref EventQueueArn, ""]]
  HasEventBus: !Not [!Equals [!Ref EventBusArn, ""]]
  HasJobRole: !Not [!Equals [!Ref JobRoleArn, ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopic, ""]]

Resources:
  Requests:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-requests
      # Handlers renew it while they work, so it is only how soon a dead one's job comes back.
      VisibilityTimeout: 30
      MessageRetentionPeriod: 1209600
      MaximumMessageSize: 1048576
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadRequests.Arn
        maxReceiveCount: !Ref RequestReceives

  # For handlers in a Lambda function, which cannot renew the visibility of what they hold.
  FunctionRequests:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-requests-lambda
      VisibilityTimeout: !Ref FunctionVisibility
      MessageRetentionPeriod: 1209600
      MaximumMessageSize: 1048576
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadRequests.Arn
        maxReceiveCount: !Ref RequestReceives

  # Whoever can send to this queue can run code on its runners, so handlers have no right to it.
  Jobs:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-jobs
      VisibilityTimeout: 30
      MessageRetentionPeriod: 1209600
      MaximumMessageSize: 1048576
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadRequests.Arn
        # A job on SageMaker is received again at each restart of its runner, and every 12 hours.
        maxReceiveCount: 1000

  Replies:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-replies
      MessageRetentionPeriod: 1209600
      MaximumMessageSize: 1048576
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadReplies.Arn
        # The most that SQS allows. A bad reply is stored and deleted at its first receive, so one
        # that comes again is a good one that met a fault, and workers hide it for only 5 s.
        maxReceiveCount: 1000

  # Their names do not begin like the others', so that no wildcard below covers them.
  DeadRequests:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-dead-requests
      MessageRetentionPeriod: 1209600
      MaximumMessageSize: 1048576
      SqsManagedSseEnabled: true

  DeadReplies:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-dead-replies
      MessageRetentionPeriod: 1209600
      MaximumMessageSize: 1048576
      SqsManagedSseEnabled: true

  DeadRequestsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasTopic
    Properties:
      AlarmDescription: SQS has set a request aside, and its step still waits.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt DeadRequests.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]

  DeadRepliesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasTopic
    Properties:
      AlarmDescription: SQS has set a reply aside. Move it back to the reply queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt DeadReplies.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]

  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: For callstep worker and callstep doctor.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: SendRequestsAndStops
            Effect: Allow
            Action: [sqs:SendMessage, sqs:GetQueueAttributes]
            Resource:
              - !Sub ${Requests.Arn}*
              - !Sub ${Jobs.Arn}*
              - !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:callstep-control-*
          - Sid: TakeReplies
            Effect: Allow
            Action:
              - sqs:ReceiveMessage
              - sqs:DeleteMessage
              - sqs:ChangeMessageVisibility
              - sqs:GetQueueAttributes
              - sqs:ListQueueTags
              - sqs:TagQueue
            Resource: !GetAtt Replies.Arn
          - !If
            - HasBucket
            # The cache lists a step's input files for their ETags, and checks that outputs exist.
            - Sid: ReadJsonAndCheckCachedArtifacts
              Effect: Allow
              Action: [s3:GetObject, s3:ListBucket]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}
                - !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}/*
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Sid: KeepLargeMessages
              Effect: Allow
              Action: [s3:PutObject, s3:DeleteObject]
              Resource: !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}/*.callstep-messages/*
            - !Ref AWS::NoValue
          - !If
            - HasFunctions
            - Sid: RunLambdaSteps
              Effect: Allow
              Action: lambda:InvokeFunction
              Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${FunctionPrefix}*
            - !Ref AWS::NoValue
          - !If
            - HasEventQueue
            - Sid: SendEventsToAQueue
              Effect: Allow
              Action: sqs:SendMessage
              Resource: !Ref EventQueueArn
            - !Ref AWS::NoValue
          - !If
            - HasEventBus
            - Sid: PutEventsOnABus
              Effect: Allow
              Action: events:PutEvents
              Resource: !Ref EventBusArn
              Condition:
                StringEquals:
                  events:source: callstep
            - !Ref AWS::NoValue

  HandlerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: For callstep handle.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TakeRequests
            Effect: Allow
            Action:
              - sqs:ReceiveMessage
              - sqs:DeleteMessage
              - sqs:ChangeMessageVisibility
              - sqs:GetQueueAttributes
            Resource: !Sub ${Requests.Arn}*
          - Sid: SendReplies
            Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt Replies.Arn
          - Sid: HearStops
            Effect: Allow
            Action: [sqs:CreateQueue, sqs:DeleteQueue, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:callstep-control-*
          - Sid: FindAbandonedControlQueues
            Effect: Allow
            Action: sqs:ListQueues
            Resource: "*"  # IAM cannot narrow this action.
          - !If
            - HasBucket
            # The whole bucket is listed: without that, S3 answers 403 for a key that is absent.
            - Sid: KeepArtifacts
              Effect: Allow
              Action:
                - s3:GetObject
                - s3:PutObject
                - s3:DeleteObject
                - s3:AbortMultipartUpload
                - s3:ListBucket
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}
                - !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}/*
            - !Ref AWS::NoValue

  JobRunnerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: For callstep jobs.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TakeJobs
            Effect: Allow
            Action:
              - sqs:ReceiveMessage
              - sqs:DeleteMessage
              - sqs:ChangeMessageVisibility
              - sqs:GetQueueAttributes
            Resource: !Sub ${Jobs.Arn}*
          - Sid: SendReplies
            Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt Replies.Arn
          - Sid: HearStops
            Effect: Allow
            Action: [sqs:CreateQueue, sqs:DeleteQueue, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:callstep-control-*
          - Sid: FindAbandonedControlQueues
            Effect: Allow
            Action: sqs:ListQueues
            Resource: "*"  # IAM cannot narrow this action.
          - !If
            - HasBucket
            - Sid: CopyInputsAndOutputs
              Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload, s3:ListBucket]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}
                - !Sub arn:${AWS::Partition}:s3:::${ArtifactBucket}/*
            - !Ref AWS::NoValue
          - !If
            - HasJobRole
            - Sid: RunJobsOnSageMaker
              Effect: Allow
              Action:
                - sagemaker:CreateProcessingJob
                - sagemaker:DescribeProcessingJob
                - sagemaker:StopProcessingJob
                - sagemaker:CreateTrainingJob
                - sagemaker:DescribeTrainingJob
                - sagemaker:StopTrainingJob
                - sagemaker:CreateTransformJob
                - sagemaker:DescribeTransformJob
                - sagemaker:StopTransformJob
                - sagemaker:CreateHyperParameterTuningJob
                - sagemaker:DescribeHyperParameterTuningJob
                - sagemaker:StopHyperParameterTuningJob
                - sagemaker:ListTrainingJobsForHyperParameterTuningJob
                - sagemaker:CreateModel
                - sagemaker:DescribeModel
                - sagemaker:CreateModelPackageGroup
                - sagemaker:CreateModelPackage
                - sagemaker:DescribeModelPackage
                - sagemaker:AddTags
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:*
            - !Ref AWS::NoValue
          - !If
            - HasJobRole
            - Sid: GiveJobsTheirRole
              Effect: Allow
              Action: iam:PassRole
              Resource: !Ref JobRoleArn
              Condition:
                StringEquals:
                  iam:PassedToService: sagemaker.amazonaws.com
            - !Ref AWS::NoValue

Outputs:
  RequestQueueUrl:
    Description: For sqs_queue_url and @handler(queue=...).
    Value: !Ref Requests
  FunctionRequestQueueUrl:
    Description: The same, for handlers that run in a Lambda function.
    Value: !Ref FunctionRequests
  FunctionRequestQueueArn:
    Description: For that function's trigger.
    Value: !GetAtt FunctionRequests.Arn
  JobQueueUrl:
    Description: The CALLSTEP_JOB_QUEUE_URL of the workers and the job runners.
    Value: !Ref Jobs
  ReplyQueueUrl:
    Description: The workers' CALLSTEP_REPLY_QUEUE_URL.
    Value: !Ref Replies
  DeadRequestQueueArn:
    Value: !GetAtt DeadRequests.Arn
  DeadReplyQueueArn:
    Value: !GetAtt DeadReplies.Arn
  WorkerPolicyArn:
    Value: !Ref WorkerPolicy
  HandlerPolicyArn:
    Value: !Ref HandlerPolicy
  JobRunnerPolicyArn:
    Value: !Ref JobRunnerPolicy
