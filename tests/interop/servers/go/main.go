// A server on the official Go SDK.
package main

import (
	"context"
	"log"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type reverseArguments struct {
	Text string `json:"text"`
}

func reverseText(_ context.Context, _ *mcp.CallToolRequest, arguments reverseArguments) (*mcp.CallToolResult, any, error) {
	runes := []rune(arguments.Text)
	slices.Reverse(runes)
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(runes)}}}, nil, nil
}

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "go", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "reverse", Description: "Reverse a text."}, reverseText)
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
