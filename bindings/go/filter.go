package rmqcore

// Filter chooses the messages of a topic that a consumer gets. The zero value takes them all.
type Filter struct {
	_          growable
	given, sql bool
	expression string
}

// TagFilter takes messages with one of the tags in an expression such as "paid || shipped".
func TagFilter(expression string) Filter { return Filter{given: true, expression: expression} }

// SQL92Filter takes messages whose properties meet a condition such as "amount > 100".
func SQL92Filter(expression string) Filter {
	return Filter{given: true, sql: true, expression: expression}
}

func (f Filter) text() string {
	if !f.given {
		return "*"
	}
	return f.expression
}
