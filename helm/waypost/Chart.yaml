apiVersion: v2
name: waypost
description: A Raft-replicated store of versioned JSON sections, with complete change streams
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.28.0-0"
keywords: [configuration, service-discovery, raft]
